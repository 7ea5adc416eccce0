// All that comes from the history is hostile: it enters the page only as text nodes.
"use strict";

const ROW_HEIGHT = 24;
// Browsers make no element much taller. Beyond it, a pixel of scrolling stands for more than one.
const MAX_HEIGHT = 8e6;
const MAX_INDENT = 24;
const MAX_FINDINGS = 200;
const TICKS = 250;
// In characters: the start of a quoted text, each side of a mention, and what one click adds.
const HEAD = 400, CONTEXT = 160, MORE = 100000;
const MAX_EXCERPTS = 4, MAX_MARKS = 100;
const LANES = ["agent", "sandbox", "network"];
const ROLES = {
  process: "from process", tool_call: "for tool call", model_call: "asked for by",
  result: "just after", earlier_result: "earlier", prompt: "prompt",
};
const VERDICTS = {
  complete: "Whole, unchanged, and signed by a trusted key",
  tampered: "This history was changed. Do not rely on it",
  untrusted: "No trusted key signed this history",
  unverified: "This history was not checked",
};

const $ = (id) => document.getElementById(id);
const data = JSON.parse($("data").textContent);
const events = data.events.map(
  ([seq, time, layer, kind, mark, depth, chain, call, process, pid, exe, words, lines]) => ({
    seq, time, layer, kind, mark, depth, chain, call, process, pid, exe, words,
    text: Array.isArray(lines) ? lines.join("\n") : "", lacksText: lines === true,
  }));
const bySeq = new Map(events.map((event) => [event.seq, event]));
const start = events.reduce((time, event) => Math.min(time, event.time), Infinity);
const span = events.reduce((time, event) => Math.max(time, event.time), start + 1) - start;
const state = { tab: null, shown: [], chosen: null, process: null };

function make(tag, className, ...children) {
  const element = document.createElement(tag);
  element.className = className;
  element.append(...children);
  return element;
}

const clickable = (element, onclick) => Object.assign(element, { onclick });
const isDenial = (event) => event.mark === "denied" || event.mark === "would-deny";
const stamp = (time) => new Date(time / 1000).toISOString();
const clock = (time) => stamp(time).slice(11, 23);
const number = (count) => count.toLocaleString("en");
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const sought = () => $("search").value.toLowerCase();

function size(bytes) {
  const power = Math.min(Math.floor(Math.log2(bytes || 1) / 10), 4);
  return power ? `${(bytes / 1024 ** power).toFixed(1)} ${" KMGT"[power]}iB` : `${bytes} B`;
}

const patternOf = (word) => new RegExp(`(${word.replace(/[^\w\s]/g, "\\$&")})`, "gi");

function marked(text, word) {
  const parts = word ? text.split(patternOf(word)) : [text];
  return [
    ...parts.slice(0, 2 * MAX_MARKS).map((part, at) => (at % 2 ? make("mark", "", part) : part)),
    ...(parts.length > 2 * MAX_MARKS ? [parts.slice(2 * MAX_MARKS).join("")] : []),
  ];
}

// The heading and the lanes

function showHeading() {
  const [task, user, agent, host] = data.identity;
  const [verdict, key, remarks, troubles] = data.verdict;
  const tally = (mark) => events.filter((event) => event.mark === mark).length;
  const facts = [
    user && `user ${user}`, agent && `agent ${agent}`, host && `host ${host}`,
    `${stamp(start).slice(0, 19).replace("T", " ")} UTC`, `${number(tally("denied"))} denied`,
    tally("would-deny") && `${number(tally("would-deny"))} forbidden but let through`,
  ].filter(Boolean);
  document.title = `${task} · tasktrail replay`;
  $("task").append(`Task ${task}`);
  $("facts").append(...facts.flatMap((fact, at) => [at ? " · " : "", make("bdi", "", fact)]));
  $("verdict").className = $("findings").className = verdict;
  $("verdict").title = key && `Signed by ${key}`;
  $("verdict").firstChild.append(verdict);
  $("verdict").lastChild.append(VERDICTS[verdict] ?? "This history is not proved whole");

  const lines = [...remarks, ...troubles.slice(0, MAX_FINDINGS)];
  if (troubles.length > MAX_FINDINGS) lines.push(`and ${troubles.length - MAX_FINDINGS} more`);
  if (troubles.length) lines.push("Events are missing, so every list here may be too short.");
  $("findings").append(...lines.map((line) => make("li", "", line)));
  $("findings").hidden = !lines.length;
  for (const part of [0, 1, 2, 3, 4]) $("axis").append(make("span", "", clock(start + span * part / 4)));
}

const tickOf = (event) => Math.min(Math.floor((event.time - start) / span * TICKS), TICKS - 1);
const weight = (event) => ({ denied: 3, "would-deny": 2, routine: 0 })[event.mark] ?? 1;

// A tick stands for the weightiest event of its moment.
function showLanes(shown) {
  for (const lane of LANES) {
    const ticks = new Map();
    for (const event of shown) {
      if (event.layer !== lane) continue;
      const rival = ticks.get(tickOf(event));
      if (!rival || weight(event) > weight(rival)) ticks.set(tickOf(event), event);
    }
    $(`lane-${lane}`).replaceChildren(...[...ticks].map(([at, event]) => {
      const tick = clickable(make("i", event.mark), () => reveal(event));
      tick.style.left = `${at * 100 / TICKS}%`;
      tick.title = `${clock(event.time)} ${event.words.slice(0, CONTEXT)}`;
      tick.dataset.place = `${lane} ${at}`;
      return tick;
    }));
  }
  markTick();
}

function markTick() {
  const place = state.chosen && `${state.chosen.layer} ${tickOf(state.chosen)}`;
  for (const tick of $("lanes").querySelectorAll("i"))
    tick.classList.toggle("chosen", tick.dataset.place === place);
}

// The lists

function wordsCell(text, depth = 0) {
  const cell = make("span", depth ? "words nested" : "words", ...marked(text, sought()));
  cell.style.paddingLeft = `${Math.min(depth, MAX_INDENT) * 12}px`;
  return cell;
}

function eventRow(event) {
  const chosen = event === state.chosen ? "chosen" : "";
  return clickable(make("div", `row ${event.layer} ${event.mark} ${chosen}`,
    make("span", "dim", clock(event.time)), make("span", "seq dim", event.seq),
    make("span", "track"), make("span", "kind", event.kind), make("span", "who dim", event.exe),
    wordsCell(event.words, event.depth)), () => choose(event));
}

// Depth first, without recursion: a task can nest its processes as deep as it likes.
function processTree() {
  const all = new Map(data.processes.map(([exec, id, parent]) =>
    [id, { id, parent, exec: bySeq.get(exec), children: [], denials: 0, depth: 0 }]));
  const pending = [], tree = [];
  for (const event of events) {
    const process = all.get(event.process);
    if (!process) continue;
    process.first ??= event;
    process.denials += isDenial(event);
  }
  for (const process of [...all.values()].reverse())
    (all.get(process.parent)?.children ?? pending).push(process);
  for (let process; (process = pending.pop());) {
    process.words = process.exec?.words ?? `${process.first?.exe ?? ""} (no exec of its own)`;
    tree.push(process);
    for (const child of process.children) pending.push(Object.assign(child, { depth: process.depth + 1 }));
  }
  return tree;
}

function processRow(process) {
  return clickable(make("div", "row", make("span", "who dim", process.first?.pid ?? ""),
    wordsCell(process.words, process.depth),
    make("span", "guess", process.denials ? counted(process.denials, "denial") : "")), () => {
    state.process = process;
    $("search").value = "";
    showTab(tabs.timeline);
  });
}

function totalRow(total, ...figures) {
  return clickable(make("div", "row", wordsCell(total.words), ...figures),
    () => reveal(bySeq.get(total.seq)));
}

const tabs = {
  timeline: { title: "Timeline", all: events, row: eventRow },
  processes: { title: "Processes", all: processTree(), row: processRow },
  files: {
    title: "Files changed",
    all: data.files.map(([seq, words, changes]) => ({ seq, words, changes })),
    row: (file) => totalRow(file, make("span", "dim", file.changes)),
  },
  destinations: {
    title: "Destinations",
    all: data.destinations.map(([seq, words, sent, received, used, blocked]) =>
      ({ seq, words, sent, received, used, blocked })),
    row: (to) => totalRow(to, ...[
      `sent ${size(to.sent)}`, `received ${size(to.received)}`,
      `used ${number(to.used)}, blocked ${number(to.blocked)}`,
    ].map((figure) => make("span", "figure", figure))),
  },
};
if (data.transferred.length) {
  tabs.transferred = {
    title: "In and out",
    all: data.transferred.map(([seq, words, text]) => ({ seq, words, text })),
    row: (file) => totalRow(file, make("span", "dim", file.text)),
  };
}

function matches(item, word) {
  if (!word) return true;
  item.haystack ??= [item.seq, item.kind, item.pid, item.exe, item.words, item.text].join("\n").toLowerCase();
  return item.haystack.includes(word);
}

// A search also looks into what is folded, so that "no match" can be believed.
function filterEvents(word) {
  const hidden = LANES.filter((lane) => !$(`show-${lane}`).checked);
  const onlyDenied = $("only-denied").checked, folds = !$("show-routine").checked && !word;
  const passed = events.filter((event) => !hidden.includes(event.layer) &&
    (!onlyDenied || isDenial(event)) && (!state.process || event.process === state.process.id) &&
    matches(event, word));
  showLanes(passed);
  state.shown = passed.filter((event) => !folds || event.mark !== "routine" || event === state.chosen);
  return passed.length - state.shown.length;
}

function refresh() {
  const word = sought(), isTimeline = state.tab === tabs.timeline;
  const folded = isTimeline ? filterEvents(word) : 0;
  if (!isTimeline) state.shown = state.tab.all.filter((item) => matches(item, word));
  $("filters").className = isTimeline ? "" : "plain";
  $("only-process").hidden = !isTimeline || !state.process;
  $("only-process").textContent = `process ${state.process?.first?.pid} ×`;
  $("count").textContent = `${number(state.shown.length)} of ${number(state.tab.all.length)} shown` +
    (folded ? ` · ${number(folded)} folded: library loading, forks and successful exits` : "");
  $("space").style.height = `${Math.min(state.shown.length * ROW_HEIGHT, MAX_HEIGHT)}px`;
  scrollToChosen();
}

function stretch() {
  const height = state.shown.length * ROW_HEIGHT, view = $("list").clientHeight;
  return height > MAX_HEIGHT ? (height - view) / (MAX_HEIGHT - view) : 1;
}

// Only the rows in view exist.
function showRows() {
  const list = $("list"), top = list.scrollTop * stretch(), first = Math.floor(top / ROW_HEIGHT);
  const end = first + Math.ceil(list.clientHeight / ROW_HEIGHT) + 1;
  $("rows").style.top = `${list.scrollTop - top % ROW_HEIGHT}px`;
  $("rows").replaceChildren(...state.shown.slice(first, end).map(state.tab.row));
}

function scrollToChosen() {
  const top = state.shown.indexOf(state.chosen) * ROW_HEIGHT - $("list").clientHeight * 0.6;
  $("list").scrollTop = Math.max(Math.round(top / ROW_HEIGHT) * ROW_HEIGHT, 0) / stretch();
  showRows();
}

function showTab(tab) {
  state.tab = tab;
  for (const other of Object.values(tabs)) other.button.setAttribute("aria-pressed", other === tab);
  refresh();
}

// One event, and its cause

function omission(text, from, to, word) {
  const button = make("button", "more", `${counted(to - from, "more character")}…`);
  const holder = make("div", "", button);
  button.onclick = () => holder.replaceWith(passage(text.slice(from, Math.min(from + MORE, to)), word),
    to - from > MORE ? omission(text, from + MORE, to, word) : "");
  return holder;
}

function passage(text, word) {
  const holder = make("div", "");
  for (const line of text.split("\n")) {
    const parts = marked(line || " ", word);
    holder.append(make("div", parts.length > 1 ? "mention" : "", ...parts));
  }
  return holder;
}

// The start of a text, and the surroundings of each mention.
function quote(text, word) {
  const ranges = [[0, HEAD]], holder = make("div", "quote");
  for (const { index } of word ? text.matchAll(patternOf(word)) : []) {
    const last = ranges.at(-1), end = index + word.length + CONTEXT;
    if (ranges.length > MAX_EXCERPTS || last[1] - last[0] > MAX_EXCERPTS * HEAD) break;
    if (index - CONTEXT <= last[1]) last[1] = Math.max(last[1], end);
    else ranges.push([index - CONTEXT, end]);
  }
  ranges.forEach(([from, to], at) => {
    const next = ranges[at + 1]?.[0] ?? text.length;
    holder.append(passage(text.slice(from, to), word), next > to ? omission(text, to, next, word) : "");
  });
  return holder;
}

function step(label, event, { guess, word = "", isQuoted = true }) {
  const call = event.kind === "tool_result" && bySeq.get(event.call);
  let words = call ? `the result of ${call.words}` : event.words;
  if (label === ROLES.prompt) words = "the user's latest words";
  if (label === ROLES.process) words = `${event.pid} ${words}`;
  const holder = make("div", `step ${event.layer} ${event.mark}`,
    clickable(make("button", "", make("b", "", label),
      make("span", "dim", `${clock(event.time)} · ${event.seq}`)), () => reveal(event)),
    make("div", "words", event.mark === "reported" ? "[reported] " : "", words));
  if (guess) holder.append(make("div", "guess", guess));
  if (isQuoted && event.text) holder.append(quote(event.text, word));
  if (isQuoted && event.lacksText) holder.append(note("Its text did not fit: `tasktrail log` has it."));
  return holder;
}

const note = (text) => make("p", "dim", text);

function causes(event) {
  if (!event.chain)
    return [note(`${isDenial(event) ? "This page had no room for the causes of every denial. " : ""}` +
      `For what led to it, run: tasktrail why ${data.identity[0]} ${event.seq}`)];
  const [others, word, ...steps] = data.chains[event.chain - 1];
  const parts = steps.map(([role, seq, mentions, guess]) => {
    if (!bySeq.has(seq)) return note(`${ROLES[role]}: event ${seq}, which repeats a call`);
    return step(ROLES[role], bySeq.get(seq), {
      word, isQuoted: role !== "model_call",
      guess: guess ? `a guess: ${guess}` : mentions && `a guess at the cause: it mentions ${word}`,
    });
  });
  if (others) parts.push(note(`The model had also read ${counted(others, "other result")}.`));
  if (steps.every(([role]) => role === "process"))
    parts.push(note("No model call, tool call or prompt is recorded before this event."));
  return parts;
}

function choose(event) {
  state.chosen = event;
  $("detail").replaceChildren(make("h2", "", `${event.chain ? "What led to event" : "Event"} ${event.seq}`),
    step(event.kind + (event.pid ? ` by process ${event.pid}` : ""), event, { word: sought() }),
    ...causes(event));
  $("detail").scrollTop = 0;
  markTick();
  showRows();
}

// Also lifts the filters, if they hide it.
function reveal(event) {
  if (!event) return;
  choose(event);
  showTab(tabs.timeline);
  if (state.shown.includes(event)) return;
  for (const lane of LANES) $(`show-${lane}`).checked = true;
  $("only-denied").checked = false;
  $("search").value = "";
  state.process = null;
  refresh();
}

function onKey(key) {
  const move = { ArrowDown: 1, ArrowUp: -1 }[key.key];
  if (key.key === "/" && key.target !== $("search")) {
    $("search").focus();
  } else if (move && state.tab === tabs.timeline) {
    const next = state.shown[state.shown.indexOf(state.chosen) + move];
    if (next) choose(next);
    scrollToChosen();
  } else {
    return;
  }
  key.preventDefault();
}

for (const [name, tab] of Object.entries(tabs)) {
  tab.button = clickable(make("button", "", tab.title, make("span", "", number(tab.all.length))),
    () => showTab(tab));
  tab.button.id = `tab-${name}`;
  $("tabs").append(tab.button);
}
$("filters").oninput = refresh;
$("list").onscroll = window.onresize = showRows;
document.onkeydown = onKey;
$("only-process").onclick = () => {
  state.process = null;
  refresh();
};
showHeading();
showTab(tabs.timeline);
$("detail").append(note("Choose an event. A denial shows what led to it."));
reveal(bySeq.get(data.around) ?? events.find(isDenial));
