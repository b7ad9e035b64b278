// What tuning won: the headline figures, the two charts of gains, and the table of calls.

const MAX_BARS = 300;
const gainsOf = (shown, gain) => shown.map((call) => call[gain]).filter(Boolean);

function showSummary(shown) {
  const total = (field) => sum(shown.map((call) => call[field]));
  const figure = (value, label, alarming) =>
    html("div", { class: "figure" }, html("b", { class: alarming ? "bad" : null }, value), label);
  const notice = (text) => html("p", { class: "notice" }, text);
  const chosen = shown.filter((call) => call.winner).length;
  const sure = shown.filter((call) => !call.doubt);
  const [doubtful, cutShort] = [shown.length - sure.length, shown.filter((call) => call.cutShort).length];
  const date = contents.measured && new Date(contents.measured * 1000).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
  show(
    "summary",
    caption([...devices, date].filter(Boolean).join(" · ")),
    html("div", { class: "figures" },
      figure(count(chosen), chosen < shown.length ? `of ${counted(shown.length, "call")} tuned` : "calls tuned", chosen < shown.length),
      figure(times(geometricMean(gainsOf(sure, "overDefault"))), "over the default, geomean"),
      figure(times(geometricMean(gainsOf(sure, "overReference"))), "over the reference, geomean"),
      total("tried") > 0 && [
        figure(count(total("tried")), "variants tried"),
        figure(count(total("faults")), "variants failed", total("faults")),
      ]),
    doubtful > 0 && notice(`These gains leave out ${counted(doubtful, "call")} marked doubtful, whose timings were noisy.`),
    cutShort > 0 && notice(`The search was cut short on ${counted(cutShort, "call")}. Sweep again to go on.`),
    !shown.length && notice(calls.length ? "No call matches the filter." : "Nothing has been measured yet."),
    shown.length > 0 && !total("tried") &&
      notice("A cache holds only the choices. Give cubefarm report a sweep's folder to see every variant, the timeline and the failures."),
    total("listed") < total("tried") &&
      notice(`This page lists a sample: ${count(total("listed"))} of ${count(total("tried"))} outcomes, always with each call's fastest. Counts, choices and gains are exact.`),
  );
}

function showGains(shown) {
  show(
    "gains",
    gainChart(shown, "overDefault", "default", "The default is the variant that an untuned call runs."),
    gainChart(shown, "overReference", "reference", "The reference is the function that makes the right answer, timed beside the final."),
  );
}

function gainChart(shown, gain, rival, remark) {
  const ranked = shown.filter((call) => call[gain]).sort((a, b) => b[gain] - a[gain]);
  if (!ranked.length) return null;
  const length = Math.min(ranked.length, MAX_BARS);
  const drawn = Array.from({ length }, (_, n) => ranked[Math.round((n * (ranked.length - 1)) / (length - 1 || 1))]);
  const scale = logScale([1, ...gainsOf(drawn, gain)]);
  const pitch = 1 / Math.max(length, 12);
  const bars = drawn.map((call, n) =>
    svg("rect", {
      x: percent(n * pitch), width: percent(pitch * (length > 100 ? 1 : 0.8)),
      y: fromTop(scale, Math.max(call[gain], 1)), height: percent(Math.max(Math.abs(scale.at(call[gain]) - scale.at(1)), 0.012)),
      class: call.doubt && "doubtful", style: tunableColour(call.winner.tunable), on: { click: () => openCall(call) },
    }, tooltip(`${gainText(call, gain)}  ${call.text}${onDevice(call)}\n${call.winner.text}`)));
  const sample = length < ranked.length ? `A bar for ${length} of ${count(ranked.length)} calls` : "A bar for each call";
  const sure = ranked.filter((call) => !call.doubt);
  const range = sure.length > 1 ? `, from ${times(sure[0][gain])} to ${times(sure.at(-1)[gain])}` : "";
  const doubts = sure.length < ranked.length ? " Pale bars are doubtful." : "";
  const drawing = chart(120, yAxis(scale, (tick) => `${significant(tick)}×`), bars, horizontal(fromTop(scale, 1), "marker"));
  drawing.style.paddingBottom = "10px";
  return html("section", {}, html("h2", {}, `Gain over the ${rival}`), caption(`${sample}, in its winner's colour${range}.${doubts}`), drawing, caption(remark));
}

function gainMeter(call, field) {
  const gain = call[field];
  const bar = gain && html("i", { style: `width: ${percent(Math.min(Math.abs(Math.log(gain)) / Math.log(16), 1))}` });
  const kind = call.doubt ? "doubtful" : gain && gain < 0.95 ? "bad" : null;
  return html("span", { class: kind }, gainText(call, field), html("span", { class: "meter" }, bar));
}

const COLUMNS = [
  { title: "Call", value: (call) => call.text, cell: (call) => [callLink(call), " ", badges(call)] },
  devices.length > 1 && { title: "Device", value: (call) => call.device, cell: deviceLabel },
  { title: "Time", numeric: true, value: (call) => call.winner?.time, cell: (call) => duration(call.winner?.time) },
  { title: "Over default", numeric: true, value: (call) => call.overDefault, cell: (call) => gainMeter(call, "overDefault") },
  { title: "Over reference", numeric: true, value: (call) => call.overReference, cell: (call) => gainMeter(call, "overReference") },
  {
    title: "Choice",
    value: (call) => call.winner?.text ?? "",
    cell: (call) => (call.winner ? variantLabel(call.winner) : html("span", { class: "bad" }, outcomeOf(call))),
  },
].filter(Boolean);

function showCalls(shown) {
  const sortedBy = COLUMNS.find((column) => column.title === view.sort) ?? COLUMNS[0];
  const descending = Boolean(view.descending);
  const compare = sortedBy.numeric ? (a, b) => (a ?? 0) - (b ?? 0) : byName;
  const rows = [...shown].sort((a, b) => compare(sortedBy.value(a), sortedBy.value(b)) * (descending ? -1 : 1));
  const alignment = (column) => (column.numeric ? "number" : null);
  const heads = COLUMNS.map((column) => {
    const click = () => {
      changeView({ sort: column.title, descending: (column === sortedBy ? !descending : column.numeric) ? "1" : "" });
      showCalls(shown);
      document.querySelector("#calls th[aria-sort] button").focus({ preventScroll: true });
    };
    const order = column === sortedBy ? (descending ? "descending" : "ascending") : null;
    return html("th", { class: alignment(column), "aria-sort": order }, html("button", { class: "link", on: { click } }, column.title));
  });
  const row = (call) =>
    html("tr", { on: { click: (event) => event.target.closest("button") || openCall(call) } },
      COLUMNS.map((column) => html("td", { class: alignment(column) }, column.cell(call))));
  const body = html("tbody", {}, paged(rows, 100, row, (button) => html("tr", {}, html("td", {}, button))));
  show("calls", shown.length > 0 && [
    html("h2", {}, "Calls"),
    caption("Choose one to see its search below."),
    html("div", { class: "scroll" }, html("table", {}, html("thead", {}, html("tr", {}, heads)), body)),
  ]);
}
