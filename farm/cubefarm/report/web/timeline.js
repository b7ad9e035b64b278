// Each device's work over time. Calls that the filter hides stay, greyed, so that idle time is still true.

function showTimeline(shown) {
  const { seconds, pauses, joined } = contents.timeline;
  const lanes = [...contents.timeline.lanes].sort((a, b) => byName(a.worker, b.worker));
  if (!lanes.length) return;
  const [scale, visible] = [elapsedScale(seconds), new Set(shown)];
  const drawLane = (place, middle) => {
    let [last, shade] = [null, 0];
    const spans = lanes[place].spans.map(([start, end, callPlace, final]) => {
      const call = calls[callPlace];
      [last, shade] = [call, shade + (call !== last)];
      const colour = !visible.has(call) ? "--colour: var(--line)" : colourAt(final ? 1 : shade % 2 ? 0 : 6);
      return svg("rect", {
        x: percent(scale.at(start)), width: percent(Math.max(scale.at(end - start), 0.0005)), y: middle - 10, height: 20,
        style: colour, on: { click: () => openCall(call) },
      }, tooltip(`${call.text}\n${final ? "final" : "search"}, ${elapsed(end - start)}`));
    });
    return [spans, svg("text", { x: "100%", dx: 6, y: middle, dy: 4 }, `${Math.round(100 * scale.at(lanes[place].busy))}%`)];
  };
  const remarks = [
    `${elapsed(seconds)} on ${counted(lanes.length, "device")}; on the right, the share of it that each was at work.`,
    pauses.length && "Dashes mark where a pause between sweeps is cut out.",
    joined && "Short batches are drawn joined, under the first one's call.",
  ];
  const backdrop = [xAxis(scale, scale.format), pauses.map((pause) => vertical(scale.at(pause), "marker"))];
  show(
    "timeline",
    html("h2", {}, "Each device's timeline"),
    caption(remarks.filter(Boolean).join(" ")),
    legend([[colourAt(0), "search"], [colourAt(6), "search of the next call"], [colourAt(1), "final"]]),
    laneChart(lanes.map((lane) => lane.worker), backdrop, drawLane),
  );
}
