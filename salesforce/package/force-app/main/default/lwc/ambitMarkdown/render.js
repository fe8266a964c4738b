// Markdown to DOM nodes. Text only ever becomes text nodes, so raw HTML shows as written and no image is fetched.

const DEEPEST = 8;
const FENCE = /^\s*(`{3,}|~{3,})[^`]*$/;
const HEADING = /^#{1,6} +(.*)/;
const RULE = /^ {0,3}([-*_])(?: *\1){2,} *$/;
const QUOTE = /^ {0,3}> ?/;
const ITEM = /^( *)([-*+]|\d{1,9}[.)]) +/;
const TABLE_RULE = /^(?=.*\|)(?=.*-)[ |:-]+$/;
/** @type {Record<string, string>} */
const ENTITIES = { amp: '&', lt: '<', gt: '>', quot: '"', '#39': "'", nbsp: '\u00a0' };

const INLINE = [
  /\\(?<escaped>[!-/:-@[-`{-~])/,
  /&(?<entity>amp|lt|gt|quot|#39|nbsp);/,
  /(?<ticks>`{1,3})(?<code>[^`].{0,2000}?)\k<ticks>(?!`)/,
  /(?<image>!?)\[(?<label>[^[\]]{0,500})\]\(<?(?<target>(?:[^\s()<>]|\([^\s()]*\)){0,2000})>?(?: "[^"]{0,200}")?\)/,
  /<(?<address>(?:https?|mailto):[^\s<>]+)>/,
  /(?:\*\*|\b__)(?<strong>\S.{0,1000}?)(?:\*\*(?!\*)|__\b)/,
  /~~(?<del>\S.{0,1000}?)~~/,
  /(?:\*|\b_)(?<em>[^\s*_](?:[^*]{0,1000}?[^\s*])??)(?:\*|_\b)/,
]
  .map(({ source }) => source)
  .join('|');

/**
 * @param {string} markdown
 * @returns {Node[]}
 */
export function render(markdown) {
  return blocks(markdown.split(/\r?\n/), 0);
}

/**
 * @param {string} tag
 * @param {Node[]} children
 */
function element(tag, children = []) {
  const node = document.createElement(tag);
  for (const child of children) node.appendChild(child);
  return node;
}

/** @param {string} value */
function text(value) {
  return document.createTextNode(value);
}

/**
 * Removes and gives the leading lines that pass a test.
 * @param {string[]} lines
 * @param {(line: string, index: number) => boolean} test
 */
function take(lines, test) {
  const end = lines.findIndex((line, index) => !test(line, index));
  return lines.splice(0, end < 0 ? lines.length : end);
}

/**
 * @param {string[]} lines
 * @param {number} depth
 * @returns {Node[]}
 */
function blocks(lines, depth) {
  if (depth > DEEPEST) return [text(lines.join('\n'))];
  const nodes = [];
  while (lines.length) {
    if (lines[0].trim()) nodes.push(block(lines, depth));
    else lines.shift();
  }
  return nodes;
}

/**
 * @param {string[]} lines
 * @param {number} depth
 */
function block(lines, depth) {
  const fence = FENCE.exec(lines[0])?.[1];
  if (fence) {
    const code = take(lines, (line, index) => index === 0 || !line.trim().startsWith(fence)).slice(1);
    lines.shift();
    return element('pre', [element('code', [text(code.join('\n'))])]);
  }
  const heading = HEADING.exec(lines[0])?.[1];
  if (heading !== undefined || RULE.test(lines[0])) {
    lines.shift();
    return heading === undefined ? element('hr') : element('h3', inline(heading));
  }
  if (QUOTE.test(lines[0])) {
    const quoted = take(lines, (line) => QUOTE.test(line)).map((line) => line.replace(QUOTE, ''));
    return element('blockquote', blocks(quoted, depth + 1));
  }
  if (ITEM.test(lines[0])) return list(lines, depth);
  const startsTable = (/** @type {number} */ index) =>
    lines[index].includes('|') && TABLE_RULE.test(lines[index + 1] ?? '');
  if (startsTable(0)) return table(take(lines, (line) => line.includes('|')));
  const paragraph = take(
    lines,
    (line, index) =>
      index === 0 ||
      !(startsTable(index) || [/^\s*$/, FENCE, HEADING, RULE, QUOTE, ITEM].some((start) => start.test(line))),
  );
  return element('p', inline(paragraph.join('\n')));
}

/**
 * @param {string[]} lines
 * @param {number} depth
 */
function list(lines, depth) {
  const first = parseInt(lines[0], 10);
  const ordered = !Number.isNaN(first);
  const node = element(ordered ? 'ol' : 'ul');
  if (ordered) node.setAttribute('start', String(first));
  for (let item = ITEM.exec(lines[0]); item && /\d/.test(item[2]) === ordered; item = ITEM.exec(lines[0] ?? '')) {
    const [marker, indent] = item;
    const [head, ...rest] = take(
      lines,
      (line, index) => index === 0 || !line.trim() || line.search(/\S/) > indent.length,
    );
    const inner = rest.map((line) => line.slice(Math.min(marker.length, Math.max(0, line.search(/\S/)))));
    node.appendChild(element('li', blocks([head.slice(marker.length), ...inner], depth + 1)));
  }
  return node;
}

/** @param {string[]} lines */
function table([head, , ...body]) {
  const row = (/** @type {string} */ line, /** @type {string} */ tag) => {
    const cells = line
      .trim()
      .replace(/^\||\|$/g, '')
      .split(/(?<!\\)\|/);
    return element(
      'tr',
      cells.map((cell) => element(tag, inline(cell.trim()))),
    );
  };
  return element('table', [
    element('thead', [row(head, 'th')]),
    element(
      'tbody',
      body.map((line) => row(line, 'td')),
    ),
  ]);
}

/**
 * @param {string} source
 * @returns {Node[]}
 */
function inline(source, depth = 0) {
  if (depth > DEEPEST) return [text(source)];
  const nodes = [];
  let done = 0;
  for (const match of source.matchAll(new RegExp(INLINE, 'g'))) {
    nodes.push(text(source.slice(done, match.index)), span(match.groups ?? {}, depth + 1));
    done = match.index + match[0].length;
  }
  return [...nodes, text(source.slice(done))];
}

/**
 * @param {Record<string, string>} found
 * @param {number} depth
 */
function span(found, depth) {
  if (found.escaped) return text(found.escaped);
  if (found.entity) return text(ENTITIES[found.entity]);
  if (found.code) return element('code', [text(found.code)]);
  if (found.address) return link(found.address, [text(found.address)]);
  if (found.image) return text(found.label);
  if (found.label !== undefined) return link(found.target, inline(found.label, depth));
  const tag = ['strong', 'del'].find((name) => found[name]) ?? 'em';
  return element(tag, inline(found[tag], depth));
}

/**
 * The server decides which links stay live. A bare address is never made into one here.
 * @param {string} target
 * @param {Node[]} children
 */
function link(target, children) {
  if (!/^(https?:\/\/|mailto:)/i.test(target)) return element('span', children);
  const anchor = element('a', children);
  anchor.setAttribute('href', target);
  anchor.setAttribute('target', '_blank');
  anchor.setAttribute('rel', 'noopener noreferrer');
  return anchor;
}
