// Each device's work over time. Calls that the filter hides stay, greyed, so that idle time is still true.

function showTimeline(shown) {
  const { seconds, pauses, stalls, joined, guessed } = contents.timeline;
  const lanes = [...contents.timeline.lanes].sort((a, b) => byName(a.name, b.name));
  if (!lanes.length) return;
  const [scale, visible] = [elapsedScale(seconds), new Set(shown)];
  const across = (start, end) => ({ x: percent(scale.at(start)), width: percent(Math.max(scale.at(end - start), 0.0005)) });
  const drawLane = (place, middle) => {
    let [last, shade] = [null, 0];
    const spans = lanes[place].spans.map(([start, end, callPlace, final]) => {
      const call = calls[callPlace];
      if (call !== last) shade += 1;
      last = call;
      const colour = !visible.has(call) ? "--colour: var(--line)" : colourAt(final ? 1 : shade % 2 ? 0 : 6);
      return svg("rect", { ...across(start, end), y: middle - 10, height: 20, style: colour, on: { click: () => openCall(call) } },
        tooltip(`${call.text}${onDevice(call)}\n${final ? "final" : "search"}, ${elapsed(end - start)}`));
    });
    return [spans, svg("text", { class: "share", x: "100%", dx: 6, y: middle, dy: 4 }, `${Math.round(100 * scale.at(lanes[place].busy))}%`)];
  };
  const kinds = [...grouped(lanes, (lane) => lane.kind)].map(([kind, alike]) => counted(alike.length, kind));
  const longest = most(stalls.map(([start, end]) => end - start));
  const remarks = [
    `${elapsed(seconds)} on ${kinds.join(" and ")}; on the right, the share of it that each was at work. A sweep starts with a blank, while its workers start.`,
    pauses.length && "Dashes mark where a pause between sweeps is cut out.",
    guessed && "An older version did not record where its sweeps ended, so a pause there may have been a stall.",
    joined && "Short batches are drawn joined, under the first one's call.",
  ];
  const backdrop = [
    stalls.map(([start, end]) => svg("rect", { class: "stall", ...across(start, end), y: 0, height: "100%" }, tooltip(`idle, ${elapsed(end - start)}`))),
    xAxis(scale, scale.format),
    pauses.map((pause) => vertical(scale.at(pause), "marker")),
  ];
  show(
    "timeline",
    html("h2", {}, "Each device's timeline"),
    caption(remarks.filter(Boolean).join(" ")),
    stalls.length > 0 && html("p", { class: "notice" },
      `${counted(stalls.length, "stall")}, shaded: within a sweep, every device was idle for ${stalls.length > 1 ? "up to " : ""}${elapsed(longest)}.`),
    legend([[colourAt(0), "search"], [colourAt(6), "search of the next call"], [colourAt(1), "final"]]),
    laneChart(lanes.map((lane) => lane.name), backdrop, drawLane),
  );
}
