// Draws first-token time against load from the lines of load.mjs: node plot.mjs FILE... > first-token.svg

import { readFileSync } from 'node:fs';

const [WIDTH, HEIGHT] = [760, 440];
const AREA = { left: 70, right: 590, top: 64, bottom: 380 };
const NAMES = { ambit: 'Ambit', agno: 'Agno', langgraph: 'LangGraph', mastra: 'Mastra', adk: 'Google ADK', direct: 'No server' };
/** They stay apart for readers with any common colour blindness. */
const COLOURS = ['#0072b2', '#d55e00', '#009e73', '#cc79a7', '#e69f00', '#555555'];
const LABEL_HEIGHT = 16;

const lines = process.argv
  .slice(2)
  .flatMap((file) => readFileSync(file, 'utf8').split('\n'))
  .filter((line) => line.startsWith('{'))
  .map((line) => JSON.parse(line))
  .filter(({ workload }) => workload === 'paced');
// Of several runs at one load, the last is drawn.
const points = [...new Map(lines.map((line) => [`${line.target} ${line.clients}`, line])).values()];
const times = points.flatMap((point) => [point.firstTokenMsP50, point.firstTokenMsP99]).filter((ms) => ms > 0);
if (times.length === 0) {
  console.error('usage: node plot.mjs FILE... > first-token.svg, where the files hold `paced` lines of load.mjs');
  process.exit(2);
}

const scale = (least, most, from, to) => (value) =>
  Number((from + ((to - from) * Math.log(value / least)) / Math.log(most / least)).toFixed(1));
const loads = [...new Set(points.map(({ clients }) => clients))].sort((a, b) => a - b);
const [lowest, highest] = [Math.floor(Math.log10(Math.min(...times))), Math.floor(Math.log10(Math.max(...times))) + 1];
const x = scale(loads[0] / 1.3, loads.at(-1) * 1.3, AREA.left, AREA.right);
const y = scale(10 ** lowest, 10 ** highest, AREA.bottom, AREA.top);

const parts = [];
const escape = (words) => String(words).replaceAll('&', '&amp;').replaceAll('<', '&lt;');
const text = (left, top, words, more = '') => parts.push(`<text x="${left}" y="${top}" ${more}>${escape(words)}</text>`);
const rule = (path) => parts.push(`<path d="${path}" stroke="#ddd"/>`);

text(AREA.left, 24, 'Time to the first token, by the number of replies streaming at once', 'font-size="15" font-weight="bold"');
text(AREA.left, 44, 'Solid: 99th percentile. Dashed: median. ×: some turns failed; at the top, all did. Both axes are logarithmic.');
for (let power = lowest; power <= highest; power++) {
  const ms = 10 ** power;
  rule(`M${AREA.left} ${y(ms)}H${AREA.right}`);
  text(AREA.left - 8, y(ms) + 4, ms < 1000 ? `${ms} ms` : `${ms / 1000} s`, 'text-anchor="end"');
}
for (const load of loads) {
  rule(`M${x(load)} ${AREA.top}V${AREA.bottom}`);
  text(x(load), AREA.bottom + 18, load.toLocaleString('en'), 'text-anchor="middle"');
}
text((AREA.left + AREA.right) / 2, AREA.bottom + 42, 'Clients', 'text-anchor="middle"');

const labels = [...new Set(points.map(({ target }) => target))].map((target, index) => {
  const colour = COLOURS[index % COLOURS.length];
  const own = points.filter((point) => point.target === target).sort((a, b) => a.clients - b.clients);
  for (const [key, dashes] of [['firstTokenMsP99', 'none'], ['firstTokenMsP50', '4 4']]) {
    const corners = own.filter((point) => point[key]).map((point) => `${x(point.clients)},${y(point[key])}`);
    parts.push(`<polyline points="${corners.join(' ')}" fill="none" stroke="${colour}" stroke-width="2" stroke-dasharray="${dashes}"/>`);
  }
  const top = ({ firstTokenMsP99: ms }) => (ms ? y(ms) : AREA.top);
  for (const point of own) {
    const [left, middle] = [x(point.clients), top(point)];
    parts.push(
      point.failures > 0
        ? `<path d="M${left} ${middle}m-6 -6l12 12m0 -12l-12 12" stroke="${colour}" stroke-width="2.5"/>`
        : `<circle cx="${left}" cy="${middle}" r="4" fill="${colour}"/>`,
    );
  }
  return { name: NAMES[target] ?? target, colour, top: top(own.at(-1)) };
});
let free = 0;
for (const { name, colour, top } of labels.sort((a, b) => a.top - b.top)) {
  free = Math.max(free + LABEL_HEIGHT, top + 4);
  text(AREA.right + 12, free, name, `fill="${colour}" font-weight="bold"`);
}

console.log(`<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 ${WIDTH} ${HEIGHT}" font-family="sans-serif" font-size="12" fill="#222">
<title>Time to the first token against load</title>
<rect width="${WIDTH}" height="${HEIGHT}" fill="#fff"/>
${parts.join('\n')}
</svg>`);
