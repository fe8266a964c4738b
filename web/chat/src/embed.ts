// <script src="https://ambit.example.com/chat/embed.js" data-agent="AGENT_ID" async></script>

import { applyBrand, h, icon, ICONS } from './dom';
import type { HostMessage } from './protocol';

const STYLE = `
  :host { all: initial !important; --brand: #2f54d4; --on-brand: #fff }
  [hidden] { display: none !important }
  button, iframe { position: fixed; z-index: 2147483000; inset-inline-end: 20px; border: 0 }
  button {
    bottom: 20px; width: 56px; height: 56px; display: grid; place-items: center; cursor: pointer;
    border-radius: 50%; background: var(--brand); color: var(--on-brand); box-shadow: 0 4px 16px #0004;
  }
  button:focus-visible { outline: 3px solid #000; box-shadow: 0 0 0 6px #fff }
  svg { width: 26px; height: 26px; fill: none; stroke: currentColor; stroke-width: 2; stroke-linecap: round; stroke-linejoin: round }
  iframe {
    bottom: 88px; width: 400px; height: min(680px, 100dvh - 108px);
    border-radius: 16px; background: Canvas; box-shadow: 0 0 0 1px #0001, 0 12px 48px #0004;
  }
  iframe.inline { position: static; display: block; width: 100%; height: 100%; min-height: 360px; border-radius: 0; box-shadow: none }
  @media (max-width: 480px), (max-height: 480px) {
    iframe:not(.inline) { inset: 0 0 auto; width: 100%; height: calc(100dvh - 64px); border-radius: 0 0 16px 16px }
    button[aria-expanded='true'] { bottom: 8px; width: 48px; height: 48px }
  }
`;

function embed({ src, dataset }: HTMLScriptElement) {
  const { agent: agentId, token, target, context } = dataset;
  if (!agentId) throw new Error('The chat needs a data-agent attribute on its script.');
  const address = new URL(encodeURIComponent(agentId), src);
  const settings = { token, context, lang: dataset.lang ?? document.documentElement.lang, embed: !target && '1' };
  address.hash = String(new URLSearchParams(Object.entries(settings).filter((entry): entry is [string, string] => Boolean(entry[1]))));

  const host = h('div', { dir: getComputedStyle(document.body).direction });
  const root = host.attachShadow({ mode: 'open' });
  // Unlike a <style>, this is allowed under the host's content security policy.
  const sheet = new CSSStyleSheet();
  sheet.replaceSync(STYLE);
  root.adoptedStyleSheets = [sheet];
  const frame = h('iframe', { id: 'chat', allow: 'clipboard-write' });
  const launcher = h('button', { type: 'button', 'aria-controls': 'chat' });
  const name = (title: string) => {
    frame.title = launcher.title = title;
    launcher.setAttribute('aria-label', title);
  };
  name(dataset.label ?? 'Chat');

  const key = `ambit.open.${agentId}`;
  const show = (open: boolean) => {
    // The page is loaded, and a conversation started, only when someone opens it.
    if (open && !frame.src) frame.src = address.href;
    frame.hidden = !open;
    launcher.setAttribute('aria-expanded', String(open));
    launcher.replaceChildren(icon(open ? ICONS.close : ICONS.chat));
    stored(() => sessionStorage.setItem(key, open ? '1' : ''));
  };
  launcher.onclick = () => {
    show(Boolean(frame.hidden));
    if (!frame.hidden) frame.focus();
  };

  window.addEventListener('message', ({ source, origin, data }: MessageEvent<HostMessage>) => {
    if (source !== frame.contentWindow || origin !== address.origin) return;
    if (data.type === 'ambit:action') window.dispatchEvent(new CustomEvent(data.type, { detail: data }));
    if (data.type === 'ambit:close') {
      show(false);
      launcher.focus();
    }
  });

  if (target) {
    const parent = document.querySelector(target);
    if (!parent) throw new Error(`The chat's data-target, ${target}, matches nothing.`);
    Object.assign(frame, { className: 'inline', src: address.href });
    root.append(frame);
    parent.append(host);
  } else {
    // It stays open from page to page, unless it would cover the next one.
    show(Boolean(stored(() => sessionStorage.getItem(key))) && matchMedia('(min-width: 481px) and (min-height: 481px)').matches);
    root.append(launcher, frame);
    document.body.append(host);
  }

  // The host's policy may forbid this request. The button then keeps its plain look.
  const query = 'query($agentId:ID!){agent(id:$agentId){chatWindow{title brandColor}}}';
  fetch(new URL('../graphql', src), {
    method: 'POST',
    headers: { authorization: `Bearer ${token ?? `amb_public_${agentId}`}`, 'content-type': 'application/json' },
    body: JSON.stringify({ query, variables: { agentId } }),
  })
    .then(async (response) => {
      const look: { title: string; brandColor: string | null } = (await response.json()).data.agent.chatWindow;
      name(dataset.label ?? look.title);
      applyBrand(launcher, look.brandColor);
    })
    .catch(() => console.warn(`The chat could not be reached. Is ${location.origin} among the agent's allowed origins?`));
}

function stored<T>(use: () => T): T | undefined {
  try {
    return use();
  } catch {
    return undefined;
  }
}

const script = document.currentScript;
if (script instanceof HTMLScriptElement) {
  if (document.readyState === 'loading') document.addEventListener('DOMContentLoaded', () => embed(script));
  else embed(script);
}
