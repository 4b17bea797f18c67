async function start() {
  // The links wrap on a phone, and a jump must end below them.
  const nav = document.querySelector("nav");
  const measureNav = () => document.documentElement.style.setProperty("--nav-height", `${nav.offsetHeight}px`);
  measureNav();
  new ResizeObserver(measureNav).observe(nav);

  listenForChoices();
  addTableViews();
  startCharts();
  startCurves();
  startRun();
  startAnswers();
  await (isLive ? startLive() : drawFromAddress());
  // The browser has jumped before the views above the target were drawn.
  if (performance.getEntriesByType("navigation")[0]?.type === "navigate") byId(location.hash.slice(1))?.scrollIntoView();
}

start();
