// Draws the page for the view in its address.

const filter = document.getElementById("filter");

function showAll() {
  const shown = callsMatching(view.filter);
  for (const showPart of [showSummary, showGains, showWinners, showCalls, showTimeline, showFailures, showNotes]) showPart(shown);
  showCall(callInView() ?? shown.reduce((best, call) => (call.timed > best.timed ? call : best), shown[0]));
  for (const link of document.querySelectorAll("nav a")) link.hidden = !document.querySelector(link.hash).hasChildNodes();
}

function followAddress() {
  readView();
  filter.value = view.filter;
  showAll();
}

filter.addEventListener("input", () => {
  changeView({ filter: filter.value });
  showAll();
});
for (const link of document.querySelectorAll("nav a")) {
  link.addEventListener("click", (event) => {
    event.preventDefault(); // following the link would replace the view in the address
    focusOn(document.querySelector(link.hash));
  });
}
addEventListener("popstate", followAddress);
followAddress();
if (callInView() && performance.getEntriesByType("navigation")[0]?.type === "navigate") focusOn(document.getElementById("call"));
