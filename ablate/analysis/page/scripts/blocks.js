// The data comes in named blocks of compressed JSON: from the page itself, or from `ablate watch`.

const isLive = document.body.hasAttribute("data-live");
const embedded = new Map([...document.querySelectorAll("[data-block]")].map((own) => [own.dataset.block, own]));
const loaded = new Map();
let versions = {}; // of a live page's blocks

class Unreachable extends Error {}

const hasBlock = (name) => (isLive ? name in versions : embedded.has(name));

function unpack(bytes) {
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

// The address is relative, since a tunnel may give the server another port.
async function ask(address) {
  try {
    const response = await fetch(address, { signal: AbortSignal.timeout(60_000) });
    if (response.ok) return await response.arrayBuffer();
  } catch {
    // The server or the tunnel has stopped.
  }
  throw new Unreachable();
}

const askForBlock = async (query) => unpack(await ask(`data?${new URLSearchParams(query)}`));

function embeddedBlock(name) {
  const text = atob(embedded.get(name).textContent);
  const bytes = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) bytes[index] = text.charCodeAt(index);
  return unpack(bytes);
}

// Returns what `make` gave for this name and version, and calls it only if there is no such result yet.
async function cached(name, version, make) {
  if (!loaded.has(name) || loaded.get(name).version !== version) loaded.set(name, { version, data: await make() });
  return loaded.get(name).data;
}

// Returns a block's data, or null if there is no such block.
async function block(name) {
  if (!hasBlock(name)) return null;
  return cached(name, versions[name], () => (isLive ? askForBlock({ name }) : embeddedBlock(name)));
}
