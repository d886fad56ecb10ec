"use strict";

const byId = (id) => document.getElementById(id);
const { title, backend, facts, rows, kernels } = JSON.parse(byId("data").textContent);
const [scroller, overview, search] = ["scroller", "overview", "search"].map(byId);

const ROW = 24;
const MOST_LISTED = 12;
const sum = (items, amount) => items.reduce((total, item) => total + amount(item), 0);
const most = (items, amount) => items.reduce((largest, item) => Math.max(largest, amount(item)), 0);
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const percent = (share) => `${(100 * share).toFixed(1)}%`;

function scaled(amount, units) {
  let step = 0;
  for (; amount >= 999.5 && step < units.length - 1; step++) amount /= 1000;
  return `${Number(amount.toPrecision(3))} ${units[step]}`;
}
const asTime = (seconds) => scaled(seconds * 1e9, ["ns", "µs", "ms", "s"]);
const asBytes = (bytes) => scaled(bytes, ["B", "kB", "MB", "GB"]);

// What follows from the data. Where nothing was timed, the cost of a node is the size of its weights.

const totalSeconds = sum(kernels, (kernel) => kernel.seconds);
const asCost = totalSeconds ? asTime : asBytes;
rows.forEach((row, number) => Object.assign(row, { number, readers: [], kernels: [] }));
for (const kernel of kernels) {
  kernel.nodes = kernel.nodes.map((number) => rows[number]);
  kernel.nodes.forEach((row) => row.kernels.push(kernel));
}
for (const row of rows) {
  row.sources = [...new Set(row.operands.filter((operand) => "row" in operand).map((operand) => rows[operand.row]))];
  row.sources.forEach((source) => source.readers.push(row));
  const led = row.kernels.filter((kernel) => kernel.nodes[0] === row).sort((a, b) => b.seconds - a.seconds);
  row.isHead = led.length > 0;
  row.kernel = led[0] ?? row.kernels[0];
  row.cost = totalSeconds ? sum(led, (kernel) => kernel.seconds) : sum(row.operands, (operand) => operand.bytes ?? 0);
  row.moved = row.places.some((place) => place.moved);
  row.place = row.kernel?.name ?? (kernels.length ? "" : [...new Set(row.places.map(({ place }) => place))].join(", "));
  const words = [row.operator, row.label, row.moved ? "moved" : "", row.types, row.sized, row.replaces];
  row.text = [...words, row.operands.map((operand) => operand.constant ?? "")].flat().join(" ").toLowerCase();
}
const nodes = rows.filter((row) => row.kind === "node");
const moved = nodes.filter((row) => row.moved);
const [totalCost, highestCost] = [sum(rows, (row) => row.cost), most(rows, (row) => row.cost)];
const lanes = most(rows, (row) => row.lane) + 1;
const laneWidth = Math.min(14, 200 / lanes);

let chosen = null;
let matches = new Set();

/** Children that are strings become text nodes, so nothing from the model is ever parsed as markup. */
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  for (const child of children.flat(Infinity)) if (child) made.append(child);
  return made;
}

function shape(tag, attributes) {
  const made = document.createElementNS(byId("edges").namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  return made;
}

const classes = (flags) => Object.keys(flags).filter((name) => flags[name]).join(" ");
const costCell = (tag, cost, highest) =>
  element(tag, { className: "cost", style: `--share: ${percent(cost / highest || 0)}` }, cost && asCost(cost));

// The graph. Only the rows in sight exist.

function drawRow(row) {
  const continues = row.kernel && row.kernel === rows[row.number - 1]?.kernel;
  const className = classes({
    row: true, [row.kind]: true, head: row.isHead, moved: row.moved, fused: row.kernel?.nodes.length > 1,
    first: !continues && (row.kernel || rows[row.number - 1]?.kernel),
    chosen: row === chosen, match: matches.has(row), related: row.kernel && row.kernel === chosen?.kernel,
  });
  return element(
    "div", { className, onclick: () => choose(row) },
    element("span", { title: row.operator }, "· ".repeat(row.inside.length), row.operator),
    element("span", { className: "name", title: row.label }, element("bdi", { dir: "ltr" }, row.label)),
    element("span", { className: "type", title: row.types.join(", ") }, row.sized.join(", ")),
    element("span", { className: "place", title: row.place }, continues ? "" : row.place),
    costCell("span", row.cost, highestCost),
  );
}

function drawGraph() {
  const first = Math.max(0, Math.floor(scroller.scrollTop / ROW) - 10);
  const last = Math.min(rows.length, first + Math.ceil(scroller.clientHeight / ROW) + 20);
  const x = (row) => 16 + row.lane * laneWidth;
  const y = (row) => (Math.min(Math.max(row.number, first - 2), last + 2) - first + 0.5) * ROW;
  const [plain, lit] = [[], []];
  for (const to of rows.slice(first)) {
    for (const from of to.sources.filter((source) => source.number < last)) {
      const path = `M${x(from)} ${y(from)}V${y(to) - ROW * 0.7}Q${x(from)} ${y(to)} ${x(to)} ${y(to)}`;
      (from === chosen || to === chosen ? lit : plain).push(path);
    }
  }
  const visible = rows.slice(first, last);
  const dot = (row) =>
    shape("circle", { cx: x(row), cy: y(row), r: 3.5, class: classes({ [row.kind]: true, head: row.isHead, moved: row.moved }) });
  byId("rows").replaceChildren(...visible.map(drawRow));
  byId("edges").replaceChildren(shape("path", { d: plain.join("") }), shape("path", { d: lit.join(""), class: "lit" }), ...visible.map(dot));
  byId("rows").style.top = byId("edges").style.top = `${first * ROW}px`;
  byId("edges").style.height = `${visible.length * ROW}px`;
  drawOverview();
}

function drawOverview() {
  const width = (overview.width = overview.clientWidth * devicePixelRatio);
  const height = (overview.height = overview.clientHeight * devicePixelRatio);
  const [pen, step] = [overview.getContext("2d"), height / rows.length];
  const mark = (colour, marked, extent) => {
    overview.style.color = `var(--${colour})`;
    pen.fillStyle = getComputedStyle(overview).color;
    for (const row of marked) pen.fillRect(extent(row)[0] * width, row.number * step, extent(row)[1] * width, Math.max(step, 1.5));
  };
  mark("chosen", rows.slice(scroller.scrollTop / ROW, (scroller.scrollTop + scroller.clientHeight) / ROW + 1), () => [0, 1]);
  mark("heat", rows, (row) => [1, (-0.8 * row.cost) / highestCost]);
  mark("moved", moved, () => [0, 0.4]);
  mark("accent", matches, () => [0, 0.16]);
  mark("ink", chosen ? [chosen] : [], () => [0, 1]);
}

// The panel.

const action = (text, onclick) => element("button", { onclick }, text);
const link = (row) => action(`${row.operator} ${row.label}`, () => choose(row));
const line = (...children) => element("p", {}, children);
const aside = (...children) => element("p", { className: "faint" }, children);
const section = (heading, items) => (items.length ? [element("h3", {}, heading), items] : []);
const table = (className, lines) => (lines.length ? [element("table", { className }, lines.map((cells) => element("tr", {}, cells)))] : []);
const pairs = (entries) => table("pairs", entries.map((entry) => entry.map((content) => element("td", {}, content))));

function ranking(entries) {
  const top = entries.filter(([, cost]) => cost).sort((a, b) => b[1] - a[1]).slice(0, MOST_LISTED);
  return table("", top.map(([name, cost]) => [element("td", {}, name), costCell("td", cost, top[0][1])]));
}

function describeModel() {
  const byOperator = [...Map.groupBy(nodes, (row) => row.operator)].map(([operator, group]) => [
    [action(operator, () => find(operator)), ` × ${group.length}`], sum(group, (row) => row.cost),
  ]);
  const reasons = Map.groupBy(moved, (row) => row.places.find((place) => place.moved).reason);
  const boundary = (kind) => rows.filter((row) => row.kind === kind && !row.inside.length)
    .map((row) => line(action(row.label, () => choose(row)), " ", element("span", { className: "type" }, row.types)));
  return [
    aside("Each row is a node, and the lines carry its result down to its readers. Click one for details.",
      kernels.length && " A blue bar joins nodes that run as one kernel, whose time is shown at the node with a filled dot."),
    section(`Moved from ${backend}`, [...reasons].map(([reason, group]) =>
      line(action(counted(group.length, "node"), () => choose(group[0])), `, because ${reason}`))),
    section(totalSeconds ? "Time by operator" : "Weights by operator", ranking(byOperator)),
    section(totalSeconds ? "Slowest nodes" : "Largest weights", ranking(nodes.map((row) => [link(row), row.cost]))),
    section("About", pairs(facts)),
    section("Inputs", boundary("input")),
    section("Outputs", boundary("output")),
  ];
}

function describeKernel(kernel, row) {
  const timing = kernel.launches
    ? [`${asTime(kernel.seconds)} in ${kernel.launches === 1 ? "one launch" : `${kernel.launches} launches`}, ${percent(kernel.seconds / totalSeconds)} of the run.`,
      kernel.floor && kernel.floor < kernel.seconds && ` At this machine's limit it would take ${asTime(kernel.floor)}.`]
    : [totalSeconds && "It did not run on these inputs."];
  const others = kernel.nodes.filter((other) => other !== row);
  return section(`Kernel: ${kernel.name}`, [line(timing), others.length && aside("Fused with:"), others.map((other) => line(link(other)))]);
}

function describeRow(row) {
  const operand = ({ name, type, row: source, constant, bytes }) => [
    name, [source === undefined ? constant || "constant" : link(rows[source]), aside(type, bytes > 999 && `, ${asBytes(bytes)}`)],
  ];
  const place = ({ operator, place, reason, moved }) =>
    element("p", { className: classes({ moved }) }, operator !== row.operator && `${operator}: `, place, reason && `, because ${reason}`);
  return [
    action("← The whole model", () => choose(null)),
    element("h2", {}, row.operator),
    line(row.label),
    row.types.map((type) => aside(type)),
    section("Inside", row.inside.map((name) => line(name))),
    section("Runs on", row.places.map(place)),
    row.kernels.map((kernel) => describeKernel(kernel, row)),
    section("Kernel", kernels.length && row.kind === "node" && !row.kernel ? [aside("None of its own: it steers the run, or was folded into its neighbours.")] : []),
    section("Reads", pairs(row.operands.map(operand))),
    section("Options", pairs(row.options)),
    section("Read by", row.readers.map((reader) => line(link(reader)))),
    section("Also stands for", row.replaces.map((label) => line(label))),
  ];
}

// Moving about.

function choose(row) {
  chosen = row;
  const top = row ? row.number * ROW - scroller.scrollTop : 0;
  if (top < 0 || top + ROW > scroller.clientHeight) scroller.scrollTop += top - scroller.clientHeight / 2;
  byId("details").replaceChildren(element("div", {}, row ? describeRow(row) : describeModel()));
  byId("details").scrollTop = 0;
  const position = [...matches].indexOf(row) + 1;
  byId("found").value = search.value.trim() ? `${position ? `${position} of ` : ""}${matches.size} found` : "";
  drawGraph();
}

function find(text) {
  const words = (search.value = text).toLowerCase().split(/\s+/).filter(Boolean);
  const having = (textOf) => rows.filter((row) => words.length && words.every((word) => textOf(row).includes(word)));
  // A kernel's name lists all that it computes, so "tanh" would otherwise find every node that is fused with one.
  const direct = having((row) => row.text);
  matches = new Set(direct.length ? direct : having((row) => `${row.text} ${row.place.toLowerCase()}`));
  choose([...matches][0] ?? null);
}

function nextMatch(backwards) {
  const found = backwards ? [...matches].reverse() : [...matches];
  choose(found[(found.indexOf(chosen) + 1) % found.length] ?? null);
}

search.oninput = () => find(search.value);
onkeydown = (event) => {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (step) choose(rows[chosen ? chosen.number + step : Math.ceil(scroller.scrollTop / ROW)] ?? chosen);
  else if (event.key === "Escape") find("");
  else if (event.key === "Enter" && event.target.tagName !== "BUTTON") nextMatch(event.shiftKey);
  else if (event.key === "/" && event.target !== search) search.focus();
  else return;
  event.preventDefault();
};
overview.onpointerdown = overview.onpointermove = (event) => {
  if (event.buttons) scroller.scrollTop = (event.offsetY / overview.clientHeight) * rows.length * ROW - scroller.clientHeight / 2;
};
scroller.onscroll = onresize = drawGraph;

document.title = byId("title").textContent = title;
byId("summary").textContent = [
  counted(nodes.length, "node"),
  moved.length ? `${moved.length} moved from ${backend}` : `for ${backend}`,
  kernels.length && counted(kernels.length, "kernel"),
  `${asCost(totalSeconds || totalCost)} ${totalSeconds ? "a run" : "of weights"}`,
].filter(Boolean).join("  ·  ");
byId("cost-title").textContent = totalSeconds ? "Time" : "Weights";
byId("sheet").style.height = `${rows.length * ROW}px`;
document.body.style.cssText = `--row: ${ROW}px; --gutter: ${24 + lanes * laneWidth}px`;
choose(null);
