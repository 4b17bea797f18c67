// A model's reply: one text, or a conversation. What a search has found in it is highlighted.

// Returns a pattern that ignores case and spaces, or null if nothing is typed.
function searchPattern(typed) {
  const characters = [...typed.replace(/\s+/g, "")].map((own) => own.replace(/[\\^$.*+?()[\]{}|/]/, "\\$&"));
  return characters.length ? new RegExp(characters.join("\\s*"), "giu") : null;
}

function highlighted(text, pattern) {
  const parts = [];
  let end = 0;
  for (const match of pattern ? text.matchAll(pattern) : []) {
    parts.push(text.slice(end, match.index), element("mark", "", match[0]));
    end = match.index + match[0].length;
  }
  return [...parts, text.slice(end)];
}

const textsOf = (reply) => reply.messages?.flatMap((message) => [message.text, ...message.calls]) ?? [reply.text];

function replyElements(reply, pattern = null) {
  const shown = (text, className) => element("pre", className, ...highlighted(text, pattern));
  if (!reply.messages) return [shown(reply.text)];
  return reply.messages.map(({ role, text, calls }) => element("div", role === "assistant" ? "message assistant" : "message",
    element("small", "", calls.length ? `${role}, calling a tool` : role),
    (Boolean(text) || !calls.length) && shown(text),
    ...calls.map((call) => shown(call, "call"))));
}

function episodeFacts(reply) {
  return [reply.turns && `${reply.turns} turn${reply.turns === 1 ? "" : "s"}`, reply.ending && `ending: ${reply.ending}`];
}
