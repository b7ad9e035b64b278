// Draws the page for the calls that pass the filter.

const filter = document.getElementById("filter");

function showAll() {
  const words = filter.value.toLowerCase().split(/\s+/);
  const shown = calls.filter((call) => {
    const text = `${call.text} ${call.winner?.text ?? ""}${onDevice(call)}`.toLowerCase();
    return words.every((word) => text.includes(word));
  });
  for (const showPart of [showSummary, showGains, showWinners, showCalls, showTimeline, showFailures, showNotes]) showPart(shown);
  showCall(shown.reduce((best, call) => (call.timed > best.timed ? call : best), shown[0]));
  for (const link of document.querySelectorAll("nav a")) link.hidden = !document.querySelector(link.hash).hasChildNodes();
}

filter.addEventListener("input", showAll);
showAll();
