// Which calls a filter keeps. A term matches whole sizes, words and phrases, never a piece of one.

const plainly = (text) => text.toLowerCase().replace(/\s+/g, " ").replace(/, /g, ",").replace(/ ?= ?/g, "=");
const escaped = (text) => text.replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&");

// An underscore parts words, so that `packed` finds cpu_packed. A point between digits is part of a number.
function patternOf(term) {
  const before = /^[\p{L}\d]/u.test(term) ? String.raw`(?<![\p{L}\d])(?<!\d\.(?=\d))` : "";
  const after = /[\p{L}\d]$/u.test(term) ? String.raw`(?![\p{L}\d])(?!(?<=\d)\.\d)` : "";
  return new RegExp(before + escaped(term) + after, "u");
}

const outcomeOf = (call) => (call.winner ? call.winner.text : call.error ? "no choice" : "unfinished");

// What a call is found by. Variants that only declined it are found by their status and message, not by name.
function searchTextOf(call) {
  const failures = call.failures.flatMap((failure) => [
    failure.status,
    ...failure.cases.flatMap(([variant, message]) => [isFault(failure) && variantAt(variant).text, contents.texts[message]]),
  ]);
  const parts = [call.text, call.device, outcomeOf(call), call.error, ...marksOf(call).map((mark) => mark.name), ...failures];
  return (call.searchText ??= distinct(parts.filter(Boolean)).map(plainly).join("\n"));
}

// Words that follow each other in a device's name or in a status, such as `1 thread`, are one phrase.
const PHRASES = [...devices, "no choice", "cut short", "compile error", "timed out"].map(plainly).join("\n");
const isPhrase = (words) => /^\d+ threads?$/.test(words) || patternOf(words).test(PHRASES);

function termsOf(query) {
  const terms = [];
  for (const [, quoted, word] of plainly(query).matchAll(/"([^"]*)"?|([^ "]+)/g)) {
    const joined = word && terms.length > 0 && `${terms.at(-1)} ${word}`;
    if (joined && isPhrase(joined)) terms[terms.length - 1] = joined;
    else terms.push(word ?? quoted.trim());
  }
  return terms.filter(Boolean);
}

// A number alone is a size: devices' names and messages are full of other numbers.
function matcherOf(term) {
  if (/^\d+$/.test(term)) return (call) => sizesOf(call).includes(term);
  const pattern = patternOf(term);
  return (call) => pattern.test(call.searchText ?? searchTextOf(call));
}

function callsMatching(query) {
  const matchers = termsOf(query).map(matcherOf);
  return calls.filter((call) => matchers.every((matches) => matches(call)));
}
