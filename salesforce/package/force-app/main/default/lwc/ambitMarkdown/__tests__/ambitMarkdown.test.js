import AmbitMarkdown from 'c/ambitMarkdown';
import { all, mount, unmount } from 'test/support';

afterEach(unmount);

/** The elements and their text, with no attributes. */
function outline(node) {
  const part = (child) => child.data ?? `${child.localName}(${outline(child)})`;
  return [...node.childNodes].map(part).join('');
}

async function show(text) {
  return outline(all(await mount(AmbitMarkdown, { text }), '.body')[0]);
}

it.each([
  ['**a *b*** `c*d*` ~~e~~ _f_', 'p(strong(a em(b)) code(c*d*) del(e) em(f))'],
  ['Customer_Number__c and Summary__c, 2 * 3 * 4', 'p(Customer_Number__c and Summary__c, 2 * 3 * 4)'],
  ['# Title\ntext\n\n---\n> quoted', 'h3(Title)p(text)hr()blockquote(p(quoted))'],
  ['1. a\n   - b\n\n2. c\n- d', 'ol(li(p(a)ul(li(p(b))))li(p(c)))ul(li(p(d)))'],
  ['| a | b |\n|--|:-:|\n| 1 \\| 2 | 3 |', 'table(thead(tr(th(a)th(b)))tbody(tr(td(1 | 2)td(3))))'],
  ['```js\n**unfinished', 'pre(code(**unfinished))'],
  ['\\*a\\* &lt;b&gt;', 'p(*a* <b>)'],
])('formats %j', async (text, expected) => {
  expect(await show(text)).toBe(expected);
});

it.each([
  ['<img src=x onerror=alert(1)>', 'p(<img src=x onerror=alert(1)>)'],
  ['![chart](https://example.com/a.png)', 'p(chart)'],
  ['[open](javascript:alert(1)) [b](data:text/html,x) [c](//example.com)', 'p(span(open) span(b) span(c))'],
  ['https://example.com/?records=1', 'p(https://example.com/?records=1)'],
  ['\\[a\\](https://example.com)', 'p([a](https://example.com))'],
])('keeps %j inert', async (text, expected) => {
  expect(await show(text)).toBe(expected);
});

it('opens a link apart from the page', async () => {
  const [link] = all(await mount(AmbitMarkdown, { text: '[Docs](https://example.com/a_(b))' }), 'a');
  expect(link).toMatchObject({ href: 'https://example.com/a_(b)', target: '_blank', rel: 'noopener noreferrer' });
});

it.each(['>', '- ', '[', '*a ', 'a`'])('survives a long run of %j', async (piece) => {
  expect(await show(`${piece.repeat(10000)}end`)).toContain('end');
});
