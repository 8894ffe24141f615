"use strict";
// Names and reasons come from models, tools and users. They reach the page only through `append`, as text.

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const traces = new Map(data.traces.map((trace) => [trace.id, trace]));
const COLOURED = 5;
const FIRST_ROWS = 12;
const MAX_INDENT = 14;

function make(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children.filter((child) => child || child === 0));
  return element;
}
const styled = (element, style) => (Object.assign(element.style, style), element);
const link = (hash, ...children) => Object.assign(make("a", "", ...children), { href: `#${hash}` });
const number = (value) => value.toLocaleString("en");
const some = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const percent = (share) => (share > 0 && share < 0.001 ? "under 0.1%" : `${(share * 100).toFixed(1)}%`);
const kindName = (kind) => (kind === "delegation" ? "sub-agent" : kind);
const colour = (rank) => (rank < COLOURED ? `var(--series-${rank})` : "var(--other)");
const swatch = (rank) => styled(make("span", "swatch"), { background: colour(rank) });
const named = (step) => [make("span", "kind", `${kindName(step.kind)} `), make("span", "name", step.name)];
const fact = (term, ...value) => value[0] && make("div", "", make("dt", "", term), make("dd", "", ...value));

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

// Stacked bars. Each series has a rank, a label and its counts.
function chart(series, className) {
  const { start, seconds } = data.chart;
  const totals = data.chart.bars.map((_, at) => series.reduce((sum, each) => sum + each.bars[at], 0));
  const half = Math.max(...totals, 2) / 2;
  const power = 10 ** Math.floor(Math.log10(half));
  const top = 2 * Math.ceil(power * [1, 1.5, 2, 3, 4, 5, 6, 8, 10].find((each) => each * power >= half));
  const rules = [0, 0.5, 1].map((share) =>
    styled(make("div", "rule", make("span", "", number(top * share))), { bottom: `${share * 100}%` }));
  const every = [1, 2, 3, 4, 6, 8, 12].find((each) => totals.length / each <= 8);
  const withSeconds = seconds < 60 ? { ...CLOCK, second: "2-digit" } : CLOCK;
  const bars = totals.map((total, at) => {
    const when = (start + at * seconds) * 1000;
    const heading = `${time(when, { ...DAY, ...withSeconds })} UTC: ${some(total, "failure")}`;
    const present = series.filter((each) => each.bars[at]);
    const bar = make("div", "bar", ...present.map((each) => {
      const part = each.hash ? Object.assign(link(each.hash), { tabIndex: -1, ariaHidden: "true" }) : make("i");
      return styled(part, { height: `${(each.bars[at] / top) * 100}%`, background: colour(each.rank) });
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

function showOverview() {
  const withYear = { year: "numeric", ...DAY, ...CLOCK };
  const period = data.first && `${time(data.first, withYear)} to ${time(data.last, withYear)} UTC`;
  byId("scope").append(["truespan report", data.source, period].filter(Boolean).join("  ·  "));
  const skipped = `${some(data.input_problems, "part")} of the input could not be read, so counts may be low.`;
  byId("warning").append(data.empty ? `${data.empty}.` : skipped);
  byId("warning").hidden = !data.empty && !data.input_problems;
  byId("content").hidden = Boolean(data.empty);
  const total = (term, count, tone, note) =>
    fact(term, make("strong", count ? tone : "", number(count)), make("span", "quiet", note));
  const ofRuns = (count) => (data.runs ? `${percent(count / data.runs)} of runs` : "");
  byId("totals").append(
    total("Runs", data.runs, "", `${some(data.failures, "failure")}, ${some(data.cause_count, "cause")}`),
    total("Failed", data.failed_runs, "red", ofRuns(data.failed_runs)),
    total("Hid a failure", data.hidden_failures, "amber", ofRuns(data.hidden_failures)),
    total("Hid a failed hand-off", data.answers_on_failed_hand_offs, "amber",
      ofRuns(data.answers_on_failed_hand_offs)),
  );
  const series = data.causes.slice(0, COLOURED).map((cause, rank) =>
    ({ rank, label: `${cause.name}: ${cause.reason}`, bars: cause.bars, hash: `cause=${rank}` }));
  const rest = data.chart.bars.map((all, at) => series.reduce((left, each) => left - each.bars[at], all));
  if (rest.some(Boolean)) series.push({ rank: COLOURED, label: "other causes", bars: rest });
  byId("over-time").hidden = !data.chart.bars.some(Boolean);
  byId("bar-size").append(`each bar is ${barSize(data.chart.seconds)}`);
  byId("chart").append(chart(series, ""));
  byId("legend").append(...series.map(({ rank, label, hash }) =>
    hash ? link(hash, swatch(rank), label) : make("span", "", swatch(rank), label)));
}

// Fills a table with its first rows, and a button for the rest. A click on a row follows its link.
function fill(id, rows, note, limit = FIRST_ROWS) {
  byId(id).hidden = !rows.length;
  byId(id).tBodies[0].replaceChildren(...rows.slice(0, limit));
  for (const row of rows) {
    row.onclick = (event) => {
      if (!event.target.closest("a") && getSelection().isCollapsed) location.assign(row.querySelector("a").href);
    };
  }
  byId(`${id}-note`).replaceChildren(note);
  if (rows.length > limit) {
    const more = make("button", "more", `Show ${number(rows.length - limit)} more`);
    more.onclick = () => fill(id, rows, note, Infinity);
    byId(`${id}-note`).append(more);
  }
}

function tableNote(matching, held, all, which) {
  if (!all) return "None.";
  const rest = held < all ? `This page holds the ${which} ${number(held)} of ${number(all)}; --json has more.` : "";
  return matching ? rest : `Nothing matches the filter. ${rest}`;
}

const matches = (input, ...texts) => texts.join(" ").toLowerCase().includes(byId(input).value.trim().toLowerCase());

function showCauses(sort = document.querySelector("th[aria-sort]")?.dataset.sort ?? "count") {
  for (const heading of document.querySelectorAll("th[data-sort]")) {
    heading.ariaSort = heading.dataset.sort === sort ? "descending" : null;
    heading.onclick = () => showCauses(heading.dataset.sort);
  }
  const value = (cause) => (sort === "last" ? Date.parse(cause.last) : cause[sort]) || 0;
  const rows = [...data.causes.entries()]
    .filter(([, cause]) => ["", cause.kind].includes(byId("kind").value))
    .filter(([, cause]) => matches("search", cause.name, cause.reason, cause.error_type))
    .sort(([, one], [, other]) => value(other) - value(one))
    .map(([rank, cause]) => {
      const peak = Math.max(...cause.bars, 1);
      const trend = cause.bars.map((count) =>
        styled(make("i"), { height: `${(count / peak) * 100}%`, background: colour(rank) }));
      const reason = make("span", "reason", cause.reason_varies && make("em", "", "such as "), cause.reason);
      return make("tr", "",
        make("td", "", link(`cause=${rank}`, swatch(rank), ...named(cause)), reason),
        make("td", "number", make("strong", "", number(cause.count))),
        make("td", "number wide", cause.rate === null ? "–" : percent(cause.rate)),
        make("td", cause.hidden ? "number amber" : "number quiet", number(cause.hidden)),
        make("td", "number wide", cause.users ? number(cause.users) : "–"),
        make("td", "wide", make("div", "trend", ...trend)),
        make("td", "wide time quiet", time(cause.last)));
    });
  fill("causes", rows, tableNote(rows.length, data.causes.length, data.cause_count, "top"));
}

const handOffs = (answer) => answer.hand_offs.map((each) =>
  make("div", "", make("span", "name", each.name), " ", make("span", "reason", each.reason)));

function showAnswers() {
  const rows = [...data.answers.entries()]
    .filter(([, each]) => matches("answer-search", each.user, each.conversation, each.run, each.trace_id))
    .map(([place, answer]) => make("tr", "",
      make("td", "time", link(`answer=${place}`, time(answer.time) || "no time")),
      make("td", "wide", make("span", "reason", answer.run)),
      make("td", "", ...handOffs(answer)),
      make("td", "wide id", answer.conversation ?? "–"),
      make("td", "id", answer.user ?? "–")));
  fill("answers", rows, tableNote(rows.length, data.answers.length, data.answers_on_failed_hand_offs, "latest"));
}

function tree(id, chosenRank) {
  const trace = traces.get(id);
  const facts = make("dl", "facts", fact("Trace", make("span", "id", id)),
    fact("Conversation", trace?.conversation), fact("User", trace?.user));
  if (!trace) return [facts, make("p", "quiet", "This page had no room for it. Use truespan show FILE --trace ID.")];
  const length = Math.max(...trace.steps.map((step) => step.ms?.[1] ?? 0), 0.01);
  const root = { list: make("ul", "tree"), depth: 0 };
  const places = [];
  // A reason that was only passed on is shown once, at its cause.
  const causeReasons = new Set(trace.steps.filter((step) => "cause" in step).map((step) => step.reason));
  for (const step of trace.steps) {
    const above = places[step.parent] ?? root;
    const isCause = "cause" in step;
    const [from, to] = step.ms ?? [];
    const bar = step.ms && styled(make("i"), {
      marginLeft: `${(from / length) * 100}%`, width: `${((to - from) / length) * 100}%` });
    const label = make("div", "", ...named(step),
      step.outcome !== "success" && make("span", `tag ${step.outcome}`, step.outcome),
      isCause && make("span", "tag error", "cause"),
      step.fate && make("span", `tag ${step.fate}`, step.fate),
      (isCause || !causeReasons.has(step.reason)) && step.reason && make("span", "reason", step.reason));
    const marks = `${isCause ? "cause" : ""} ${isCause && step.cause === chosenRank ? "chosen" : ""}`;
    const row = make("div", `step ${step.outcome} ${marks}`, label, make("div", "track", bar),
      make("span", "number quiet", step.ms && duration(to - from)));
    const list = make("ul", above.depth >= MAX_INDENT ? "flat" : "");
    above.list.append(make("li", "", row, list));
    places.push({ list, depth: above.depth + 1 });
  }
  const leftOut = trace.left_out && `${some(trace.left_out, "more step")}; truespan show FILE --trace ID has them all.`;
  return [facts, root.list, make("p", "quiet", leftOut || "")];
}

const title = (...children) => Object.assign(make("h2", "", ...children), { id: "panel-title" });

function causeDetail(rank, example) {
  const cause = data.causes[rank];
  const ids = cause.example_trace_ids;
  const chosen = ids[example] ?? ids[0];
  const tabs = ids.map((id, place) => {
    const started = time(traces.get(id)?.start * 1000);
    const tab = link(`cause=${rank}&example=${place}`, started ? `${started} · ${id.slice(0, 6)}` : id.slice(0, 12));
    if (id === chosen) tab.ariaCurrent = "true";
    return tab;
  });
  return [
    title(...named(cause), cause.error_type !== "_OTHER" && make("small", "id", cause.error_type)),
    make("p", "reason", cause.reason),
    make("p", "quiet", cause.reason_varies && "Others in this group differ in ids or numbers."),
    make("dl", "facts",
      fact("Failures", number(cause.count)),
      fact("Rate", cause.calls && `${percent(cause.rate)} of ${some(cause.calls, "call")}`),
      fact("Hidden", number(cause.hidden)),
      fact("Made good", number(cause.made_good)),
      fact("Users", cause.users > 0 && number(cause.users)),
      fact("First", time(cause.first)),
      fact("Last", time(cause.last))),
    cause.first && chart([{ rank, label: cause.name, bars: cause.bars }], "low"),
    make("h3", "", "Example traces"),
    make("nav", "examples", ...tabs),
    ...tree(chosen, rank),
  ];
}

function answerDetail(answer) {
  const when = answer.time ? ` at ${time(answer.time)} UTC` : "";
  return [title(make("span", "name", answer.run), ` answered${when}`), ...handOffs(answer), ...tree(answer.trace_id)];
}

// The address says what the panel shows, so that Back and a shared link work.
function showPanel() {
  const asked = new URLSearchParams(location.hash.slice(1));
  const place = (key) => Number.parseInt(asked.get(key), 10);
  const answer = data.answers[place("answer")];
  const isCause = place("cause") in data.causes;
  if (!isCause && !answer) return byId("panel").close();
  const parts = isCause ? causeDetail(place("cause"), place("example")) : answerDetail(answer);
  byId("detail").replaceChildren(...parts.filter(Boolean));
  if (byId("panel").open) document.querySelector(".examples [aria-current]")?.focus();
  else byId("panel").showModal();
}

for (const kind of new Set(data.causes.map((cause) => cause.kind))) byId("kind").add(new Option(kindName(kind), kind));
byId("kind").onchange = byId("search").oninput = () => showCauses();
byId("answer-search").oninput = showAnswers;
byId("panel").onclick = (event) => {
  if (event.target === byId("panel")) byId("panel").close(); // a click on the backdrop
};
byId("panel").onclose = () => {
  if (location.hash && !byId("panel").open) history.pushState(null, "", location.href.split("#")[0]);
};
addEventListener("hashchange", showPanel);
showOverview();
showCauses();
showAnswers();
showPanel();
