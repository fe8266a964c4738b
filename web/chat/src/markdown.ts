// Marked only splits the text into tokens. The elements are made here, from a closed list of tags.

import { Lexer, type MarkedToken, type Token, Tokenizer, type Tokens } from 'marked';
import { type Child, h } from './dom';

/** The server leaves bare domains and e-mail addresses unchecked, so they must not become links. */
class StrictTokenizer extends Tokenizer {
  override url(source: string) {
    return /^https?:\/\//i.test(source) ? super.url(source) : undefined;
  }

  override html() {
    return undefined;
  }

  override tag() {
    return undefined;
  }
}

export function markdown(text: string): DocumentFragment {
  const fragment = document.createDocumentFragment();
  try {
    const tokens = new Lexer({ gfm: true, breaks: true, tokenizer: new StrictTokenizer() }).lex(text);
    fragment.append(...h('div', {}, ...all(tokens)).childNodes);
  } catch {
    // Nesting that is deep enough overflows the stack.
    fragment.append(h('p', { className: 'plain' }, text));
  }
  return fragment;
}

function all(tokens: Token[] = []): Child[] {
  return (tokens as MarkedToken[]).flatMap(one);
}

function one(token: MarkedToken): Child | Child[] {
  switch (token.type) {
    case 'space':
    case 'def':
      return null;
    case 'paragraph':
      return h('p', { dir: 'auto' }, ...all(token.tokens));
    case 'heading':
      // A reply's headings may skip levels, which would confuse the page's outline.
      return h('h2', { dir: 'auto', className: token.depth > 2 ? 'minor' : '' }, ...all(token.tokens));
    case 'blockquote':
    case 'strong':
    case 'em':
    case 'del':
      return h(token.type, {}, ...all(token.tokens));
    case 'br':
    case 'hr':
      return h(token.type);
    case 'code':
      return h('pre', { dir: 'ltr' }, h('code', {}, token.text));
    case 'codespan':
      return h('code', {}, token.text);
    case 'list': {
      const items = token.items.map(({ task, checked, loose, tokens }) =>
        h('li', {}, task && !loose && (checked ? '☑ ' : '☐ '), ...all(tokens)),
      );
      return token.ordered ? h('ol', { dir: 'auto', start: Number(token.start) }, ...items) : h('ul', { dir: 'auto' }, ...items);
    }
    case 'table': {
      const row = (tag: 'th' | 'td', cells: Tokens.TableCell[]) =>
        h('tr', {}, ...cells.map(({ align, tokens }) => h(tokens.length > 0 ? tag : 'td', { className: align ?? '' }, ...all(tokens))));
      const body = h('tbody', {}, ...token.rows.map((cells) => row('td', cells)));
      return h('div', { className: 'table', tabIndex: 0 }, h('table', {}, h('thead', {}, row('th', token.header)), body));
    }
    case 'link': {
      const href = token.raw.startsWith('[') ? decode(token.href) : token.href;
      if (!/^https?:\/\//i.test(href)) return all(token.tokens);
      return h('a', { href, target: '_blank', rel: 'noopener noreferrer' }, ...all(token.tokens));
    }
    case 'image':
    case 'escape':
      return token.text;
    case 'text':
      return token.tokens ? all(token.tokens) : decode(token.text);
    default:
      return token.raw;
  }
}

/** The parser is given one character reference at a time, and so never a tag. */
function decode(text: string): string {
  return text.replace(/&#?\w+;/g, (name) => new DOMParser().parseFromString(`<pre>.${name}`, 'text/html').body.textContent?.slice(1) ?? name);
}
