"use strict";
// Names and reasons come from models, tools and users. They reach the page only through `append`, as text.

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const runs = new Map(data.runs_shown.map((run) => [run.key, run]));
// A step's failures, one of its causes and its calls of unknown outcome each open in the panel, by key.
const entries = new Map([...data.steps, ...data.causes].map((entry) => [entry.key, entry]));
const FIRST_ROWS = 12;
const FIRST_CAUSES = 3;
const MAX_INDENT = 12;

// The address holds the filters and what the panel shows, so that reload, Back and a shared link work.
const CONTROLS = ["kind", "search", "agent", "who"];
const PANEL = ["step", "cause", "example", "answer"];
const NO_PANEL = Object.fromEntries(PANEL.map((key) => [key, ""]));
const asked = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
const address = (changes) =>
  `#${new URLSearchParams(Object.entries({ ...asked(), ...changes }).filter(([, value]) => value))}`;

function go(changes, how = "pushState") {
  history[how](null, "", address(changes));
  render();
}

function make(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children.filter((child) => child || child === 0));
  return element;
}
const styled = (element, style) => (Object.assign(element.style, style), element);
const link = (panel, ...children) => Object.assign(make("a", "", ...children), { href: address({ ...NO_PANEL, ...panel }) });
const button = (className, text, onclick) => Object.assign(make("button", className, text), { onclick });
const number = (value) => value.toLocaleString("en");
const some = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const percent = (share) => (share > 0 && share < 0.001 ? "<0.1%" : `${(share * 100).toFixed(1)}%`);
const kindName = (kind) => (kind === "delegation" ? "sub-agent" : kind);
const named = (step) => [make("span", "kind", `${kindName(step.kind)} `), make("span", "name", step.name)];
const fact = (term, ...value) => value[0] && make("div", "", make("dt", "", term), make("dd", "", ...value));
const sum = (counts) => counts.reduce((total, count) => total + count, 0);

// The five steps in which most failures began have a colour.
const coloured = data.steps.filter((step) => sum(step.cause_bars))
  .sort((one, other) => sum(other.cause_bars) - sum(one.cause_bars)).slice(0, 5);
const isSameStep = (one, other) => one.kind === other.kind && one.name === other.name;
function colour(entry) {
  const rank = coloured.findIndex((step) => isSameStep(step, entry));
  return rank < 0 || entry.is_unknown ? "var(--other)" : `var(--series-${rank})`;
}
const swatch = (background) => styled(make("span", "swatch"), { background });

const DAY = { month: "short", day: "numeric" };
const CLOCK = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
const time = (value, parts = { ...DAY, ...CLOCK }) =>
  value ? new Date(value).toLocaleString("en", { timeZone: "UTC", ...parts }) : "";

function duration(ms) {
  if (ms >= 1000) return `${(ms / 1000).toFixed(1)} s`;
  return `${ms.toFixed(ms >= 10 ? 0 : 1)} ms`;
}

function barSize(seconds) {
  const units = [[86400, "day"], [3600, "hour"], [60, "minute"], [1, "second"]];
  const [size, unit] = units.find(([size]) => seconds >= size);
  return some(Math.round(seconds / size), unit);
}

// Stacked bars. Each series has a colour, a label and its counts, and may have a panel to open.
function chart(series, className) {
  const { start, seconds } = data.chart;
  const totals = data.chart.bars.map((_, at) => sum(series.map((each) => each.bars[at])));
  const half = Math.max(...totals, 2) / 2;
  const power = 10 ** Math.floor(Math.log10(half));
  const top = 2 * Math.ceil(power * [1, 1.5, 2, 3, 4, 5, 6, 8, 10].find((each) => each * power >= half));
  const rules = [0, 0.5, 1].map((share) =>
    styled(make("div", "rule", make("span", "", number(top * share))), { bottom: `${share * 100}%` }));
  const every = [1, 2, 3, 4, 6, 8, 12].find((each) => totals.length / each <= 8);
  const withSeconds = seconds < 60 ? { ...CLOCK, second: "2-digit" } : CLOCK;
  const bars = totals.map((total, at) => {
    const when = (start + at * seconds) * 1000;
    const heading = `${time(when, { ...DAY, ...withSeconds })} UTC: ${some(total, "call")}`;
    const present = series.filter((each) => each.bars[at]);
    const bar = make("div", "bar", ...present.map((each) => {
      const part = each.panel ? Object.assign(link(each.panel), { tabIndex: -1, ariaHidden: "true" }) : make("i");
      return styled(part, { height: `${(each.bars[at] / top) * 100}%`, background: each.colour });
    }));
    bar.title = [heading, ...present.map((each) => `${number(each.bars[at])}  ${each.label}`)].join("\n");
    const tick = Math.round(when / 1000 / seconds) / every;
    if (Number.isInteger(tick) && at <= totals.length - every / 2) {
      const isDay = seconds >= 86400 || when % 86400000 === 0;
      bar.append(make("span", tick % 2 ? "tick minor" : "tick", time(when, isDay ? DAY : withSeconds)));
    }
    return bar;
  });
  return make("div", `chart ${className}`, ...rules, make("div", "bars", ...bars));
}

function trend(entry) {
  const peak = Math.max(...entry.bars, 1);
  return make("div", "trend", ...entry.bars.map((count) =>
    styled(make("i"), { height: `${(count / peak) * 100}%`, background: colour(entry) })));
}

function showTotals() {
  const withYear = { year: "numeric", ...DAY, ...CLOCK };
  const period = data.first && `${time(data.first, withYear)} to ${time(data.last, withYear)} UTC`;
  byId("scope").append(["truespan report", data.source, period].filter(Boolean).join("  ·  "));
  const skipped = `${some(data.input_problems, "part")} of the input could not be read, so counts may be low.`;
  byId("warning").append(data.empty ? `${data.empty}.` : skipped);
  byId("warning").hidden = !data.empty && !data.input_problems;
  byId("content").hidden = Boolean(data.empty);
  const total = (term, count, tone, note = data.runs ? `${percent(count / data.runs)} of runs` : "") =>
    fact(term, make("strong", count ? tone : "", number(count)), make("span", "quiet", note));
  byId("totals").append(
    total("Runs", data.runs, "", `${some(data.failures, "failure")}, ${some(data.cause_count, "cause")}`),
    total("Failed", data.failed_runs, "red"),
    total("Hid a failure", data.hidden_failures, "amber"),
    total("Hid a failed hand-off", data.answers_on_failed_hand_offs, "amber"),
    data.answers_on_unknown_hand_offs ? total("Hand-off unknown", data.answers_on_unknown_hand_offs, "amber") : "",
  );
  byId("over-time").hidden = !data.chart.bars.some(Boolean);
  byId("bar-size").append(`each once, at the step where it began; a bar is ${barSize(data.chart.seconds)}`);
}

function showChart() {
  const series = coloured.map((step) => ({
    colour: colour(step), label: `${kindName(step.kind)} ${step.name}`, bars: step.cause_bars, panel: { step: step.key },
  }));
  const rest = data.chart.bars.map((all, at) => all - sum(series.map((each) => each.bars[at])));
  if (rest.some(Boolean)) series.push({ colour: "var(--other)", label: "other steps", bars: rest });
  byId("chart").replaceChildren(chart(series, ""));
  byId("legend").replaceChildren(...series.map(({ colour, label, panel }) =>
    panel ? link(panel, swatch(colour), label) : make("span", "", swatch(colour), label)));
}

// A button that shows some hidden elements. It then goes away, so the focus moves to the first of them.
function showMore(hidden, text, wrap = (more) => more) {
  if (!hidden.length) return "";
  for (const each of hidden) each.hidden = true;
  const holder = wrap(button("more", text, () => {
    for (const each of hidden) each.hidden = false;
    hidden[0].querySelector("a").focus();
    holder.remove();
  }));
  return holder;
}

function fill(id, bodies, held, all, which) {
  const table = byId(id);
  table.hidden = !bodies.length;
  table.replaceChildren(table.tHead, ...bodies);
  const rest = held < all ? `This page holds ${which} ${number(held)} of ${number(all)}; --json has more.` : "";
  const note = bodies.length ? rest : all ? `Nothing matches the filter. ${rest}` : "None.";
  const later = bodies.slice(FIRST_ROWS);
  byId(`${id}-note`).replaceChildren(note, showMore(later, `Show ${number(later.length)} more`));
}

const matches = (wanted = "", ...texts) => texts.join(" ").toLowerCase().includes(wanted.trim().toLowerCase());
const countCell = (className, count) => make("td", `number ${className}`, count ? number(count) : "–");
const reasonOf = (cause) => make("span", "reason", cause.reason_varies && make("em", "", "such as "), cause.reason);

function stepRow(step) {
  const brief = [step.unknown && `${number(step.unknown)} unknown`, step.users && some(step.users, "user"),
    step.first && `since ${time(step.first)}`].filter(Boolean).join(" · ");
  const panel = step.failed ? { step: step.key } : { cause: step.causes[0]?.key };
  return make("tr", "total",
    make("td", "", link(panel, swatch(colour(step)), ...named(step)), make("span", "narrow quiet", brief)),
    make("td", "number", make("strong", "", number(step.failed))),
    make("td", "number", step.rate === null ? "–" : percent(step.rate)),
    countCell(step.unknown ? "wide amber" : "wide quiet", step.unknown),
    countCell("wide", step.users),
    make("td", "wide", step.failed > 0 && trend(step)),
    make("td", "wide time", time(step.first)));
}

// `count` is the share of this step. A cause that began in another step has its figures there.
function causeRow(step, cause, count) {
  const isOwn = isSameStep(step, cause);
  const origin = !isOwn && make("span", "", "from ", ...named(cause), ": ");
  const hidden = isOwn && cause.hidden > 0 && make("span", "tag hidden", `${number(cause.hidden)} hidden`);
  return make("tr", "beneath",
    make("td", "", link({ cause: cause.key }, origin, reasonOf(cause)),
      cause.is_unknown ? make("span", "tag unknown", some(count, "call")) : hidden),
    make("td", "number", !cause.is_unknown && number(count)),
    make("td"),
    make("td", "wide"),
    make("td", "number wide", isOwn && cause.users > 0 && number(cause.users)),
    make("td", "wide", isOwn && trend(cause)),
    make("td", "wide time", isOwn && time(cause.first)));
}

function stepBody(step, search) {
  const isNamed = matches(search, kindName(step.kind), step.name);
  const causes = step.causes.map(({ key, count }) => [entries.get(key), count])
    .filter(([cause]) => isNamed || matches(search, cause.name, cause.reason, cause.error_type));
  if (!isNamed && !causes.length) return null;
  const rows = causes.map(([cause, count]) => causeRow(step, cause, count));
  const later = rows.filter((_, at) => at >= FIRST_CAUSES && !causes[at][0].is_unknown);
  const note = (...children) => make("tr", "beneath note", Object.assign(make("td", "", ...children), { colSpan: 3 }));
  return make("tbody", "", stepRow(step), ...rows,
    showMore(later, `Show ${some(later.length, "more cause")}`, note),
    isNamed && step.unlisted > 0 && note(`${number(step.unlisted)} with rarer causes; --json lists them`),
    isNamed && step.stopped > 0 && note(`${number(step.stopped)} stopped when another step failed`));
}

function showSteps({ kind, search, sort }) {
  for (const heading of document.querySelectorAll("th[data-sort]")) {
    heading.ariaSort = heading.dataset.sort === (sort ?? "failed") ? "descending" : null;
  }
  const value = (step) => (sort === "first" ? Date.parse(step.first) : step[sort]) || 0;
  const bodies = data.steps.filter((step) => !kind || step.kind === kind)
    .sort((one, other) => value(other) - value(one))
    .map((step) => stepBody(step, search)).filter(Boolean);
  fill("steps", bodies, data.steps.length, data.step_count, "the top");
}

const handOffs = (answer) => answer.hand_offs.map((each) =>
  make("div", "", make("span", "name", each.name), " ", make("span", "reason", each.reason)));

function showAnswers({ agent, who }) {
  const bodies = data.answers
    .filter((answer) => !agent || answer.hand_offs.some((each) => each.name === agent))
    .filter((answer) => matches(who, answer.user, answer.conversation, answer.run, answer.trace_id,
      ...answer.hand_offs.map((each) => each.name)))
    .map((answer) => make("tbody", "", make("tr", "",
      make("td", "time", link({ answer: answer.key }, time(answer.time) || "no time")),
      make("td", "wide", make("span", "reason", answer.run)),
      make("td", "", ...handOffs(answer)),
      make("td", "wide id", answer.conversation ?? "–"),
      make("td", "id", answer.user ?? "–"))));
  fill("answers", bodies, data.answers.length, data.answers_on_failed_hand_offs, "the latest");
}

function copyButton(text) {
  return button("copy", "Copy", async ({ target }) => {
    try {
      await navigator.clipboard.writeText(text.textContent);
      target.textContent = "Copied";
    } catch {
      getSelection().selectAllChildren(text); // a page on plain HTTP has no clipboard
      target.textContent = "Selected";
    }
  });
}

function treeRow(step, length, isChosen, showsReason) {
  const indent = { paddingLeft: `calc(${Math.min(step.depth, MAX_INDENT)} * var(--indent))` };
  if (step.left_out) return make("li", "gap", styled(make("div", "", `${some(step.left_out, "step")} left out`), indent));
  const [from, to] = step.ms ?? [];
  const bar = step.ms && styled(make("i"), {
    marginLeft: `${(from / length) * 100}%`, width: `${((to - from) / length) * 100}%` });
  const label = make("div", "", ...named(step),
    step.outcome !== "success" && make("span", `tag ${step.outcome}`, step.outcome),
    step.is_cause && make("span", "tag error", "cause"),
    step.fate && make("span", `tag ${step.fate}`, step.fate),
    showsReason && step.reason && make("span", "reason", step.reason));
  const row = make("li", `step ${step.outcome} ${step.is_cause ? "cause" : ""} ${isChosen ? "chosen" : ""}`,
    styled(label, indent), make("div", "track", bar), make("span", "number quiet", step.ms && duration(to - from)));
  return Object.assign(row, { ariaLevel: step.depth + 1 });
}

// One run as a tree. `isChosen` picks the steps that the panel is about.
function tree(key, isChosen) {
  const run = runs.get(key);
  const id = make("span", "id", key.slice(0, key.lastIndexOf(".")));
  const chosen = run?.steps.filter((step) => step.keys && isChosen(step)) ?? [];
  const facts = make("dl", "facts whose", fact("Trace", id, copyButton(id)),
    fact("Conversation", chosen[0]?.conversation ?? run?.conversation), fact("User", chosen[0]?.user ?? run?.user));
  if (!run) return [facts, make("p", "quiet", "This page had no room for it. Use truespan show FILE --trace ID.")];
  const length = Math.max(...run.steps.map((step) => step.ms?.[1] ?? 0), 0.01);
  // A reason that was only passed on is shown once, at its cause.
  const causeReasons = new Set(run.steps.filter((step) => step.is_cause).map((step) => step.reason));
  const rows = run.steps.map((step) =>
    treeRow(step, length, chosen.includes(step), step.is_cause || !causeReasons.has(step.reason)));
  const isPartial = run.steps.some((step) => step.left_out);
  return [facts, make("ul", "tree", ...rows),
    make("p", "quiet", isPartial && "truespan show FILE --trace ID has every step.")];
}

const title = (...children) => Object.assign(make("h2", "", ...children), { id: "panel-title" });

function entryDetail(entry, panel, example) {
  const chosen = entry.examples.includes(example) ? example : entry.examples[0];
  const tabs = entry.examples.map((key) => {
    const started = time(runs.get(key)?.start * 1000);
    const tab = link({ ...panel, example: key }, started ? `${started} · ${key.slice(0, 6)}` : key.slice(0, 12));
    if (key === chosen) tab.ariaCurrent = "true";
    return tab;
  });
  const count = entry.count ?? entry.failed;
  return [
    title(...named(entry), entry.error_type && entry.error_type !== "_OTHER" && make("small", "id", entry.error_type)),
    entry.reason && make("p", `reason ${entry.is_unknown ? "unknown" : ""}`, entry.reason),
    make("p", "quiet", entry.reason_varies && "This is the commonest. Others differ in quoted text, paths or ids."),
    make("dl", "facts",
      fact(entry.is_unknown ? "Calls" : "Failures", number(count)),
      fact("Rate", entry.calls && `${percent(count / entry.calls)} of ${some(entry.calls, "call")}`),
      fact("Hidden", entry.hidden > 0 && number(entry.hidden)),
      fact("Made good", entry.made_good > 0 && number(entry.made_good)),
      fact("Users", entry.users > 0 && number(entry.users)),
      fact("First", time(entry.first)),
      fact("Last", time(entry.last))),
    entry.first && chart([{ colour: colour(entry), label: entry.name, bars: entry.bars }], "low"),
    make("h3", "", "Example runs"),
    make("nav", "examples", ...tabs),
    ...tree(chosen, (step) => step.keys.includes(entry.key)),
  ];
}

function answerDetail(answer) {
  const when = answer.time ? ` at ${time(answer.time)} UTC` : "";
  const isNamed = (step) => answer.hand_offs.some((each) => each.name === (step.target ?? step.name));
  return [title(make("span", "name", answer.run), ` answered${when}`), ...handOffs(answer), ...tree(answer.key, isNamed)];
}

function detail({ step, cause, example, answer }) {
  const entry = entries.get(cause ?? step);
  if (entry) return entryDetail(entry, { step, cause }, example);
  const listed = data.answers.find((each) => each.key === answer);
  if (listed) return answerDetail(listed);
  return [title("Not in this report"), make("p", "quiet", "The link may be from a report of other traces.")];
}

function showPanel(state) {
  const panel = byId("panel");
  if (!state.step && !state.cause && !state.answer) return panel.close();
  byId("detail").replaceChildren(...detail(state).filter(Boolean));
  if (panel.open) document.querySelector(".examples [aria-current]")?.focus();
  else panel.showModal();
  panel.scrollTop = 0;
  (panel.querySelector(".chosen:has(.hidden)") ?? panel.querySelector(".chosen"))?.scrollIntoView({ block: "nearest" });
}

let filtersShown = null;

function render() {
  const state = asked();
  // The tables stay as they are while only the panel changes, so that the focus can return to them.
  if (filtersShown !== address(NO_PANEL)) {
    filtersShown = address(NO_PANEL);
    for (const id of CONTROLS) byId(id).value = state[id] ?? "";
    showChart();
    showSteps(state);
    showAnswers(state);
  }
  showPanel(state);
}

for (const kind of new Set(data.steps.map((step) => step.kind))) byId("kind").add(new Option(kindName(kind), kind));
for (const name of new Set(data.answers.flatMap((answer) => answer.hand_offs.map((each) => each.name)))) {
  byId("agent").add(new Option(name, name));
}
for (const control of CONTROLS.map(byId)) {
  // Typing does not add an entry to the history for each letter.
  control.oninput = () => go({ [control.id]: control.value }, control.tagName === "SELECT" ? "pushState" : "replaceState");
}
for (const heading of document.querySelectorAll("th[data-sort]")) {
  heading.onclick = () => go({ sort: heading.dataset.sort === "failed" ? "" : heading.dataset.sort });
}
for (const table of document.querySelectorAll("table")) {
  table.onclick = ({ target }) => {
    if (!target.closest("a, button") && getSelection().isCollapsed) target.closest("tr")?.querySelector("a")?.click();
  };
}

// The backdrop counts as the panel itself. A drag can end on it, and so can the second click on a row.
let pressed = null;
byId("panel").onpointerdown = (event) => (pressed = event.target);
byId("panel").onpointerup = (event) => (pressed = pressed === event.target ? pressed : null);
byId("panel").onclick = (event) => {
  if (event.detail > 1) event.preventDefault();
  else if (pressed === byId("panel") && event.offsetX < 0) byId("panel").close();
};
byId("panel").onclose = () => {
  if (!byId("panel").open && address({}) !== address(NO_PANEL)) go(NO_PANEL);
};
addEventListener("hashchange", render);
showTotals();
render();
