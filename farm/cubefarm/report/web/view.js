// What the reader has chosen: the filter, the sort, the colours and the open call.
// The address holds it, so that Back, a reload and a shared link all keep it.

const view = {};
const VIEW_FIELDS = ["filter", "sort", "descending", "colour", "call", "device"];

function readView() {
  const given = new URLSearchParams(location.hash.slice(1));
  for (const field of VIEW_FIELDS) view[field] = given.get(field) ?? "";
}

// Each change is a step for Back, but a run of keystrokes in the filter is one step.
function changeView(changes) {
  Object.assign(view, changes);
  const hash = `#${new URLSearchParams(Object.entries(view).filter(([, value]) => value))}`;
  const isTyping = "filter" in changes;
  if (hash === location.hash) return;
  if (isTyping && history.state?.isTyping) history.replaceState({ isTyping }, "", hash);
  else history.pushState({ isTyping }, "", hash);
}

const callInView = () => calls.find((call) => call.text === view.call && (!view.device || call.device === view.device));
