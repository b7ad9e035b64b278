// One call: its choices, the spread of its variants, the course of its search, and the effect of each parameter.

function openCall(call) {
  showCall(call);
  document.getElementById("call").scrollIntoView();
}

function showCall(call) {
  if (!call) return show("call");
  const trials = trialsOf(call);
  const families = [...grouped([...trials].sort((a, b) => a.time - b.time), (trial) => trial.tunable)];
  const best = least(trials.map((trial) => trial.time));
  const effects = families.map(([tunable, members]) => parameterEffects(tunable, members, best)).filter(Boolean);
  const facts = [
    call.device,
    call.caches && `${call.caches} caches`,
    call.default && `default ${duration(call.default)}`,
    call.reference && `reference ${duration(call.reference)}`,
    call.tried && `${count(call.timed)} of ${counted(call.tried, "variant")} timed`,
    call.trials.length < call.timed && `a sample of ${count(call.trials.length)} is drawn`,
  ];
  show(
    "call",
    html("h2", {}, code(call.text)),
    caption(facts.filter(Boolean).join(" · ")),
    call.error && html("pre", { class: "bad" }, call.error),
    call.winner && choicesTable(call),
    trials.length > 0 && html("div", { class: "columns" }, spreadChart(call, families), searchChart(trials)),
    effects.length > 0 && [
      html("h3", {}, "The effect of each parameter"),
      caption("Speed with each value, as a share of the call's best: the median variant solid, the fastest pale."),
      effects,
    ],
    call.failures.length > 0 && [html("h3", {}, "Failures"), failureList([call])],
    call.notes.length > 0 && [html("h3", {}, "Notes"), noteList(call)],
  );
}

function choicesTable(call) {
  const rows = call.choices.map((choice, place) =>
    html("tr", {}, [
      place ? "Fallback" : html("b", {}, "Winner"),
      duration(choice.time),
      html("span", { class: "quiet", title: "The interquartile range of its samples, over their median" }, `spread ${(100 * choice.spread).toFixed(1)}%`),
      html("span", { class: "quiet" }, choice.servesKey ? "serves its key" : "this call only"),
      variantLabel(choice),
    ].map((cell, n) => html("td", { style: n === 4 ? "width: 100%" : null }, cell))));
  return html("div", { class: "scroll" }, html("table", {}, rows));
}

const trialDot = (trial, cx, cy) =>
  svg("circle", { cx, cy, r: 3.5, style: tunableColour(trial.tunable) }, tooltip(`${duration(trial.time)}  ${trial.text}`));

function spreadChart(call, families) {
  const rivals = [["default", call.default], ["reference", call.reference]].filter(([, time]) => time);
  const scale = logScale([...families.flatMap(([, members]) => members.map((trial) => trial.time)), ...rivals.map(([, time]) => time)]);
  // The labels are on two lines, so that they never overlap.
  const markers = rivals.map(([name, time], n) => [
    vertical(scale.at(time), "marker"),
    svg("text", { x: percent(scale.at(time)), y: -5 - 12 * n, "text-anchor": "middle" }, name),
  ]);
  const laneHeight = Math.max(LANE_HEIGHT, 170 / families.length);
  const scatter = (n) => (((n * 0.618 + 0.5) % 1) - 0.5) * 0.6 * laneHeight;
  const dots = (place, middle) => families[place][1].map((trial, n) => trialDot(trial, percent(scale.at(trial.time)), middle + scatter(n)));
  return html("div", { class: "spread" },
    html("h3", {}, "The spread of all variants"),
    caption("A dot for each; faster is to the left."),
    laneChart(families.map(([tunable]) => tunable), [xAxis(scale, duration), markers], dots, laneHeight));
}

function searchChart(trials) {
  const [x, y] = [elapsedScale(trials.at(-1).spent), logScale(trials.map((trial) => trial.time))];
  const records = [];
  for (const trial of trials) if (!records.length || trial.time < records.at(-1).time) records.push(trial);
  const steps = records.map((record, n) => {
    const next = records[n + 1] ?? { spent: trials.at(-1).spent, time: record.time };
    const [x1, x2, y1, y2] = [percent(x.at(record.spent)), percent(x.at(next.spent)), fromTop(y, record.time), fromTop(y, next.time)];
    return [svg("line", { class: "step", x1, x2, y1, y2: y1 }), svg("line", { class: "step", x1: x2, x2, y1, y2 })];
  });
  const dots = trials.map((trial) => trialDot(trial, percent(x.at(trial.spent)), fromTop(y, trial.time)));
  const near = records.find((record) => record.time <= 1.05 * records.at(-1).time);
  return html("div", { class: "search" },
    html("h3", {}, "Best time against time spent"),
    caption(`Within 5% of the best after ${elapsed(near.spent)} of ${elapsed(trials.at(-1).spent)}, compiling included.`),
    chart(170, xAxis(x, x.format), yAxis(y, duration), dots, steps));
}

// `trials` is sorted, fastest first. Bars are speeds, as a share of the call's best.
function parameterEffects(tunable, trials, best) {
  const bar = (trial, kind) => html("i", { class: kind, style: `width: ${percent(best / trial.time)}` });
  const valueRow = ([value, members]) => {
    const [fastest, median] = [members[0], members[members.length >> 1]];
    const title = `${counted(members.length, "variant")}: best ${duration(fastest.time)}, median ${duration(median.time)}`;
    return html("div", { class: "value", title },
      code(value),
      html("span", { class: "track" }, bar(fastest, "best"), bar(median)),
      html("span", { class: fastest.time === best ? "number good" : "number quiet" }, `${Math.round((100 * best) / fastest.time)}%`));
  };
  const effects = distinct(trials.flatMap((trial) => [...trial.config.keys()]))
    .map((name) => [name, grouped(trials, (trial) => trial.config.get(name) ?? "–")])
    .filter(([, values]) => values.size > 1)
    .map(([name, values]) => ({ name, values, effect: most([...values.values()].map(([fastest]) => fastest.time)) }))
    .sort((a, b) => b.effect - a.effect)
    .map(({ name, values }) => html("div", { class: "parameter" }, html("b", {}, code(name)), paged([...values].sort(([a], [b]) => byName(a, b)), 12, valueRow)));
  return effects.length > 0 && [
    html("div", { class: "tunable" }, variantLabel({ tunable })),
    html("div", { class: "parameters", style: tunableColour(tunable) }, effects),
  ];
}
