// One call: its choices, the spread of its variants, the course of its search, and the effect of each parameter.

function openCall(call) {
  changeView({ call: call.text, device: devices.length > 1 ? call.device : "" });
  showCall(call);
  focusOn(document.getElementById("call"));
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
    call.winner && [standing(call, trials), choiceList(call)],
    trials.length > 0 && html("div", { class: "columns" }, spreadChart(call, families), searchChart(call, trials)),
    effects.length > 0 && [
      html("h3", {}, "The effect of each parameter"),
      caption("Speed with each value, as a share of the call's best: the median variant solid, the fastest pale."),
      effects,
    ],
    call.failures.length > 0 && [html("h3", {}, "Failures"), failureList([call])],
    call.notes.length > 0 && [html("h3", {}, "Notes"), noteList(call)],
  );
}

// The winner's gains, and how far behind the next variant is.
function standing(call, trials) {
  const others = trials.filter((trial) => trial.text !== call.winner.text).sort((a, b) => a.time - b.time);
  const runnerUp = call.choices[1] ?? others[0];
  const gap = runnerUp && runnerUp.time / call.winner.time - 1;
  const gain = (field, rival) => call[field] && [html("b", {}, gainText(call, field)), ` over the ${rival}. `];
  return [
    html("p", { class: "standing" },
      gain("overDefault", "default"),
      gain("overReference", "reference"),
      runnerUp && ["The runner-up is ", html("b", {}, share(Math.abs(gap))), gap < 0 ? " faster." : " slower."]),
    marksOf(call).map(({ reason }) => html("p", { class: "notice" }, reason)),
  ];
}

function whyItLost(choice, winner) {
  if (!choice.inFinal) return "It was not in the final. Its time is from the search, which is shorter and noisier.";
  if (winner.time / choice.time - 1 <= contents.tie) {
    return `Within ${share(contents.tie)} is a tie, and a tie goes to the variant already in use: the last choice, or the default.`;
  }
  return "The final compares variants round by round, and by that measure it had no clear lead over the winner.";
}

function choiceList(call) {
  const row = (choice, place) =>
    html("div", {},
      place ? html("span", {}, "Fallback") : html("b", {}, "Winner"),
      html("span", {}, duration(choice.time)),
      html("span", { class: "quiet", title: "The interquartile range of its samples, over their median" }, `spread ${share(choice.spread)}`),
      html("span", { class: "quiet" }, choice.servesKey ? "serves its key" : "this call only"),
      html("span", { class: "variant" }, variantLabel(choice), choice.metrics && html("span", { class: "quiet" }, ` · ${choice.metrics}`)),
      choice.time < call.winner.time && caption(`It looks faster, but lost. ${whyItLost(choice, call.winner)}`));
  return html("div", { class: "choices" }, call.choices.map(row));
}

const isWinner = (call, trial) => trial.text === call.winner?.text;
// What is drawn last lies on top.
const winnerLast = (call, trials) => [...trials].sort((a, b) => isWinner(call, a) - isWinner(call, b));

function trialDot(call, trial, cx, cy) {
  const look = isWinner(call, trial) ? { class: "winner", r: 6 } : { r: 3.5 };
  const text = `${duration(trial.time)}  ${trial.text}${isWinner(call, trial) ? ", the winner" : ""}`;
  return svg("circle", { cx, cy, ...look, style: tunableColour(trial.tunable) }, tooltip(text));
}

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
  const dots = (place, middle) => winnerLast(call, families[place][1]).map((trial, n) => trialDot(call, trial, percent(scale.at(trial.time)), middle + scatter(n)));
  return html("div", { class: "spread" },
    html("h3", {}, "The spread of all variants"),
    caption(`A dot for each; faster is to the left.${call.winner ? " The winner has a ring." : ""}`),
    laneChart(families.map(([tunable]) => tunable), [xAxis(scale, duration), markers], dots, laneHeight));
}

function searchChart(call, trials) {
  const [x, y] = [elapsedScale(trials.at(-1).spent), logScale(trials.map((trial) => trial.time))];
  const records = [];
  for (const trial of trials) if (!records.length || trial.time < records.at(-1).time) records.push(trial);
  const steps = records.map((record, n) => {
    const next = records[n + 1] ?? { spent: trials.at(-1).spent, time: record.time };
    const [x1, x2, y1, y2] = [percent(x.at(record.spent)), percent(x.at(next.spent)), fromTop(y, record.time), fromTop(y, next.time)];
    return [svg("line", { class: "step", x1, x2, y1, y2: y1 }), svg("line", { class: "step", x1: x2, x2, y1, y2 })];
  });
  const dots = winnerLast(call, trials).map((trial) => trialDot(call, trial, percent(x.at(trial.spent)), fromTop(y, trial.time)));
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
