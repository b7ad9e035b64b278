// The data that contents.py wrote, as objects. Kernels' times are in microseconds, and time spent is in seconds.

const contents = JSON.parse(document.getElementById("contents").textContent);

const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
const least = (numbers) => numbers.reduce((a, b) => Math.min(a, b), Infinity);
const most = (numbers) => numbers.reduce((a, b) => Math.max(a, b), -Infinity);
const distinct = (values) => [...new Set(values)];
const geometricMean = (ratios) => (ratios.length ? Math.exp(sum(ratios.map(Math.log)) / ratios.length) : null);

function grouped(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return groups;
}

const largestFirst = (groups) => [...groups].sort(([, a], [, b]) => b.length - a.length);

function variantAt(place) {
  const [family, ...values] = contents.variants[place];
  const [tunable, ...names] = contents.families[family];
  const settings = names.map((name, n) => `${name}=${values[n]}`).join(" ");
  const config = new Map(names.map((name, n) => [name, values[n]]));
  return { tunable, config, settings, text: `${tunable} ${settings}`.trim() };
}

const calls = contents.calls.map((call) => {
  const choices = (call.choices ?? []).map(([place, time, spread, servesKey, inFinal], rank) =>
    ({ ...variantAt(place), time, spread, servesKey, inFinal, metrics: call.metrics[rank] }));
  const [winner] = choices;
  const failures = call.failures.map(([status, count, cases]) => ({ status, count, cases, tunable: variantAt(cases[0][0]).tunable }));
  return {
    ...call, choices, winner, failures,
    op: call.text.split("(")[0],
    device: contents.texts[call.device],
    error: contents.texts[call.error],
    notes: call.notes.map((note) => contents.texts[note]),
    overDefault: call.default && call.default / winner.time,
    overReference: call.reference && call.reference / winner.time,
    tried: call.timed + sum(failures.map((failure) => failure.count)),
    listed: call.trials.length + sum(failures.map((failure) => failure.cases.length)),
    faults: sum(failures.filter(isFault).map((failure) => failure.count)),
  };
});

// A variant that declines a call has done nothing wrong.
function isFault(failure) {
  return failure.status !== "unsupported";
}

// What a reader must know before trusting a call's figures.
function marksOf(call) {
  return [
    call.doubt && { name: "doubtful", reason: `Its times and gains are doubtful: ${call.doubt}. The headline leaves them out.` },
    call.cutShort && { name: "cut short", reason: "Its search was cut short, so a faster variant may be untried. Sweep again to go on." },
  ].filter(Boolean);
}

const gainText = (call, gain) => (call[gain] && call.doubt ? `${times(call[gain])}?` : times(call[gain]));

const SIZE = /(?<![\w.])\d+(?![\w.])/g;
const argumentsOf = (call) => call.text.slice(call.op.length);
const sizesOf = (call) => (call.sizes ??= argumentsOf(call).match(SIZE) ?? []);

const trialsOf = (call) => call.trials.map(([place, time, spent]) => ({ ...variantAt(place), time, spent }));
const devices = distinct(calls.map((call) => call.device));
// Devices that differ only in their threads are told apart by those alone.
const THREADS = /, (\d+ threads?)\)$/;
const isOneModel = distinct(devices.map((device) => device.replace(THREADS, ""))).length === 1;
const deviceLabel = (call) => (isOneModel && call.device.match(THREADS)?.[1]) || call.device;
const onDevice = (call) => (devices.length > 1 ? ` on ${deviceLabel(call)}` : "");

// Colours are style attributes. Those that win most get the first, which differ most.
const colourAt = (place) => `--colour: var(--c${place % 10})`;
const tunables = distinct([
  ...largestFirst(grouped(calls.filter((call) => call.winner), (call) => call.winner.tunable)).map(([name]) => name),
  ...contents.families.map(([name]) => name),
]);
const tunableColour = (name) => colourAt(tunables.indexOf(name));
