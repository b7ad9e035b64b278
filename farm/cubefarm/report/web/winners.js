// Which variant wins where: for each operation, a map whose columns are one size and whose rows are all the rest.

const MAX_ALIGNED_COLUMNS = 16;

function showWinners(shown) {
  const chosen = shown.filter((call) => call.winner);
  if (!chosen.length) return show("winners");
  // The choices are those of all calls, so that a filter changes neither them nor their colours.
  const everyChosen = calls.filter((call) => call.winner);
  const choices = distinct(["tunable", "variant", ...everyChosen.flatMap((call) => [...call.winner.config.keys()])]);
  const usual = grouped(everyChosen, (call) => call.winner.tunable).size > 1 ? "tunable" : "variant";
  const colourBy = choices.includes(view.colour) ? view.colour : usual;
  const choose = (colour) => {
    changeView({ colour });
    showWinners(shown);
    document.querySelector("#winners select").focus();
  };
  const labelOf = ({ winner }) => {
    if (colourBy === "tunable") return winner.tunable;
    if (colourBy === "variant") return winner.text;
    return winner.config.has(colourBy) ? `${colourBy}=${winner.config.get(colourBy)}` : `no ${colourBy}`;
  };
  const wins = largestFirst(grouped(chosen, labelOf));
  const places = new Map(largestFirst(grouped(everyChosen, labelOf)).map(([label], place) => [label, Math.min(place, 9)]));
  const colourOf = (label) => (colourBy === "tunable" ? tunableColour(label) : colourAt(places.get(label)));
  const others = colourBy !== "tunable" && places.size > 10 ? wins.filter(([label]) => places.get(label) === 9) : [];
  const key = wins.filter((win) => others.length < 2 || !others.includes(win))
    .map(([label, won]) => [colourOf(label), code(label), html("span", { class: "quiet" }, ` ${count(won.length)}`)]);
  if (others.length > 1) key.push([colourAt(9), `${count(others.length)} others`]);
  const alike = grouped(chosen, (call) => `${call.op}${onDevice(call)} ${sizesOf(call).length}`);
  show(
    "winners",
    html("div", { class: "heading" },
      html("div", {}, html("h2", {}, "Which variant wins where"), caption("Each cell is the call on its left, with that size for ■.")),
      menu("Colour by", choices, colourBy, choose)),
    legend(key),
    html("div", { class: "maps" }, paged([...alike.values()], 8, (group) => winnerMap(group, (call) => colourOf(labelOf(call))))),
  );
}

function winnerMap(group, colourOf) {
  const { rows, columns, sizeOf } = smallestLayout(group);
  const ragged = columns.length > MAX_ALIGNED_COLUMNS;
  const cell = (call) =>
    html("button", {
      class: "cell", style: colourOf(call), on: { click: () => openCall(call) },
      title: `${call.text}\n${call.winner.text}\n${duration(call.winner.time)}, ${gainText(call, "overDefault")} over the default`,
    }, sizeOf(call));
  const row = ([label, members]) => {
    const bySize = new Map(members.map((call) => [sizeOf(call), call]));
    const sizes = ragged ? [...bySize.keys()].sort(byName) : columns;
    const cells = paged(sizes, 100, (size) => (bySize.has(size) ? cell(bySize.get(size)) : html("span", { class: "cell" })));
    return html("div", { class: "map-row" }, code(label), html("div", { class: ragged ? "cells ragged" : "cells" }, cells));
  };
  const sorted = [...rows].sort(([a], [b]) => byName(a, b));
  return html("div", { class: "map" }, html("h3", {}, group[0].op, onDevice(group[0])), paged(sorted, ragged ? 6 : 12, row));
}

// Tries each size as the columns, and keeps the one that leaves the fewest rows. Sizes that are always equal count as one.
function smallestLayout(group) {
  const places = [...sizesOf(group[0]).keys()].slice(0, 32);
  const tied = [...grouped(places, (place) => group.map((call) => sizesOf(call)[place]).join()).values()];
  const layouts = (tied.length ? tied : [[]]).map((blanked) => {
    const sizeOf = (call) => sizesOf(call)[blanked[0]] ?? "–";
    const rows = grouped(group, (call) => {
      let place = 0;
      return argumentsOf(call).replace(SIZE, (size) => (blanked.includes(place++) ? "■" : size));
    });
    return { rows, sizeOf, columns: distinct(group.map(sizeOf)).sort(byName) };
  });
  return layouts.sort((a, b) => a.rows.size - b.rows.size)[0];
}
