// The page at /chat/AGENT_ID. Its fragment may hold `token`, `lang`, `context` and `embed`.

import { AmbitError, Client } from '../../client/src';
import { ChatWindowDocument, ViewerDocument } from '../../client/src/generated';
import { h } from './dom';
import { Page } from './page';
import { Store } from './store';
import { chooseLanguage, t } from './words';

const agentId = location.pathname.split('/').at(-1) ?? '';
// Relative, so that it works behind a proxy that adds a prefix.
const url = new URL('..', location.href).href;
const fragment = new URLSearchParams(location.hash.slice(1));
const languages = [fragment.get('lang'), ...navigator.languages];
const store = new Store(agentId);

function readAddress() {
  const token = fragment.get('token');
  if (token) {
    // A new token may be for the same conversation, whose actions must not be raised again.
    if (token !== store.saved.token) store.update({ session: undefined, outbox: [] });
    store.update({ token });
    fragment.delete('token');
    history.replaceState(null, '', `${location.pathname}${location.search}${String(fragment) && `#${fragment}`}`);
  }
  // Only a framing page gives context. A link could otherwise put words before the agent that the person never sees.
  store.update({ context: (window.parent !== window && fragment.get('context')) || undefined });
}

async function start() {
  const { token = `amb_public_${agentId}`, session } = store.saved;
  const canStart = !token.startsWith('amb_chat_');
  const client = new Client({ url, token: canStart ? token : (session?.token ?? token) });
  const look = (await client.request(ChatWindowDocument, { agentId })).agent?.chatWindow;
  if (!look) throw new AmbitError('NOT_FOUND', 'The agent has no deployed version.');
  if (!canStart && !session) {
    const { conversationId } = (await client.request(ViewerDocument, {})).viewer;
    if (conversationId) store.update({ session: { conversationId, token } });
  }
  chooseLanguage([look.language, ...languages]);
  new Page({ agentId, look, client, store, canStart, closable: fragment.has('embed') });
}

function fail(error: unknown) {
  const passing = error instanceof AmbitError && error.transient;
  if (!passing && store.saved.token) {
    // A link that has lapsed must not keep this tab from the agent's public page.
    store.forgetConversation();
    store.update({ token: undefined });
  }
  document.title = t('chat');
  const retry = passing && h('button', { className: 'primary', onclick: () => location.reload() }, t('retry'));
  document.body.replaceChildren(h('main', { className: 'closed' }, h('h1', {}, t(passing ? 'error' : 'unavailable')), retry));
}

// Opening another link to the same agent changes only the fragment.
window.addEventListener('hashchange', () => location.reload());
readAddress();
chooseLanguage(languages);
start().catch(fail);
