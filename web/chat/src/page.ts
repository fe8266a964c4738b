import { AmbitError, Chat, type ChatEventFragment, type ChatSession, type ChatWindowQuery, type Client, newKey } from '../../client/src';
import { explain, note } from './cards';
import { Composer } from './composer';
import { applyBrand, h, icon, iconButton, ICONS } from './dom';
import { markdown } from './markdown';
import type { HostMessage } from './protocol';
import type { Outgoing, Store } from './store';
import { bubble, fileName, Transcript } from './transcript';
import { t } from './words';

export type Look = NonNullable<NonNullable<ChatWindowQuery['agent']>['chatWindow']>;

interface Options {
  agentId: string;
  look: Look;
  client: Client;
  store: Store;
  /** Whether the embed frames it, and so can close it. */
  closable: boolean;
  /** False where the page was given one conversation, and no credential that could start another. */
  canStart: boolean;
}

interface Conversation {
  chat: Chat;
  transcript: Transcript;
}

export class Page {
  private readonly announcer = h('div', { className: 'unseen', role: 'status', 'aria-atomic': 'false' });
  private readonly connection = h('div', { className: 'connection', role: 'status' });
  private readonly alert = h('div', { className: 'alert', role: 'alert' });
  private readonly history = h('div');
  private readonly outbox = h('div', { className: 'log pending' });
  private readonly working = h('div', { className: 'working', role: 'img', 'aria-label': t('working') }, h('i'), h('i'), h('i'));
  private readonly handover = note(t('handover'));
  private readonly prompts = h('div', { className: 'prompts', role: 'group', 'aria-label': t('prompts') });
  private readonly scroller = h('main', { tabIndex: 0, 'aria-label': t('conversation') });
  private readonly composer: Composer;
  private conversation?: Conversation;
  private opening?: Promise<Conversation>;
  /** Messages go one after another, so that they arrive in order. */
  private sending = Promise.resolve();
  private stateTimer?: ReturnType<typeof setTimeout>;
  private asked = false;
  private ended = false;
  private following = true;

  constructor(private readonly options: Options) {
    const { look, store } = options;
    this.composer = new Composer({
      text: store.saved.typed,
      allowAttachments: look.allowAttachments,
      onType: (typed) => store.update({ typed }),
      onSend: (text, files) => this.send(text, files),
      onStop: () => this.stop(),
      onProblem: (text) => this.alert.replaceChildren(text),
    });
    this.layOut();

    // What was on its way at a reload goes again under the same key. Its files are gone, so then it goes back.
    for (const message of store.saved.outbox.filter(({ runId }) => !runId)) {
      if (message.attachments.length === 0) this.deliver(message, []);
      else this.takeBack(message, []);
    }
    this.showProgress();
    this.open().catch((error) => this.report(error));
  }

  private layOut() {
    const { look, closable, canStart, agentId } = this.options;
    document.title = look.title;
    applyBrand(document.documentElement, look.brandColor);
    const mark = h('div', { className: 'mark' }, icon(ICONS.chat));
    if (look.brandLogoUrl) {
      // The plain mark stays if the logo does not load.
      const logo = h('img', { className: 'logo', alt: '', src: look.brandLogoUrl });
      logo.onload = () => mark.replaceWith(logo);
    }
    const close = () => this.post({ type: 'ambit:close', agentId });
    const header = h(
      'header',
      {},
      mark,
      h('h1', {}, h('bdi', {}, look.title)),
      canStart && iconButton(ICONS.add, t('restart'), () => this.restart()),
      closable && iconButton(ICONS.close, t('close'), close),
    );
    if (closable) {
      document.addEventListener('keydown', (event) => event.key === 'Escape' && !event.isComposing && close());
      window.addEventListener('focus', () => document.activeElement === document.body && this.composer.focus());
    }

    for (const prompt of look.suggestedPrompts) {
      const onclick = () => {
        this.send(prompt, []);
        this.scroller.focus();
      };
      this.prompts.append(h('button', { type: 'button', dir: 'auto', onclick }, prompt));
    }
    const welcome = look.welcomeMessage && bubble('agent', look.nickname, markdown(look.welcomeMessage)).bubble;
    const column = h('div', { className: 'column' }, welcome, this.history, this.prompts, this.outbox, this.working, this.handover);
    this.handover.hidden = true;
    this.scroller.append(column);
    const disclaimer = look.disclaimer && h('div', { className: 'disclaimer' }, markdown(look.disclaimer));
    const footer = h('footer', {}, this.connection, this.alert, this.composer.element, disclaimer, this.announcer);
    document.body.replaceChildren(header, this.scroller, footer);

    // The view follows new content until the person scrolls up.
    const { scroller } = this;
    let top = 0;
    scroller.onscroll = () => {
      const atEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 40;
      if (atEnd || scroller.scrollTop < top) this.following = atEnd;
      top = scroller.scrollTop;
    };
    const resized = new ResizeObserver(() => this.following && scroller.scrollTo(0, scroller.scrollHeight));
    resized.observe(column);
    resized.observe(scroller);
    // In someone else's page, the focus is taken only where it was given.
    if (window.parent === window ? matchMedia('(pointer: fine)').matches : document.hasFocus()) this.composer.focus();
  }

  private open(): Promise<Conversation> {
    if (this.opening) return this.opening;
    const { agentId, client, store } = this.options;
    const onSession = (session: ChatSession) => store.update({ session });
    const join = async () => {
      const { session, context } = store.saved;
      const input = { agentId, hostContext: parseContext(context), fresh: true };
      const chat = session ? new Chat(client.url, session, { onSession }) : await Chat.start(client, input, { onSession });
      onSession(chat.session);
      return this.follow(chat);
    };
    this.opening = join();
    this.opening.catch(() => (this.opening = undefined));
    return this.opening;
  }

  private follow(chat: Chat): Conversation {
    const { agentId, look, store } = this.options;
    const services = {
      chat,
      announce: (text: string) => this.announce(text),
      report: (error: unknown) => this.report(error),
      focusComposer: () => this.composer.focus(),
    };
    const transcript = new Transcript(look.nickname, store, services, ({ runId, action, arguments: values }) => {
      const { conversationId } = chat.session;
      this.post({ type: 'ambit:action', agentId, conversationId, runId, action, arguments: values });
    });
    const conversation = (this.conversation = { chat, transcript });
    this.history.replaceChildren(transcript.element);

    const read = async () => {
      const onConnection = (connected: boolean) => {
        const text = connected ? '' : t('reconnecting');
        if (this.connection.textContent !== text) this.connection.textContent = text;
      };
      for await (const event of chat.events({ onConnection })) this.receive(conversation, event);
    };
    read().catch(() => this.conversation === conversation && this.end(conversation));
    return conversation;
  }

  private receive(conversation: Conversation, event: ChatEventFragment) {
    conversation.transcript.apply(event);
    if (event.__typename === 'MessageAdded' && event.message.author === 'PERSON') {
      this.asked = true;
      // The event can overtake the answer that names the message's run.
      const { outbox } = this.options.store.saved;
      const next = outbox.find(({ runId }) => !runId || runId === event.runId);
      if (next && !next.runId && next.text === event.message.text) next.runId = event.runId;
    }
    if (event.__typename === 'RunEnded' || event.__typename === 'MessageAdded') {
      clearTimeout(this.stateTimer);
      this.stateTimer = setTimeout(() => void this.refresh(conversation), 150);
    }
    if (event.__typename === 'TextDelta') this.working.hidden = true;
    else this.showProgress();
  }

  private async refresh(conversation: Conversation) {
    const state = await conversation.chat.state().catch(() => undefined);
    if (!state || this.conversation !== conversation) return;
    conversation.transcript.refresh(state.files);
    const waiting = state.handover === 'WAITING';
    if (waiting && this.handover.hidden) this.announce(t('handover'));
    this.handover.hidden = !waiting;
  }

  private showProgress() {
    const { store } = this.options;
    const transcript = this.conversation?.transcript;
    const outbox = store.saved.outbox.filter(({ runId }) => !runId || !transcript?.seen.has(runId));
    if (outbox.length !== store.saved.outbox.length) store.update({ outbox });
    this.outbox.replaceChildren(
      ...outbox.map(({ text, attachments }) => {
        const element = bubble('person', t('you'), text).bubble;
        element.append(h('div', { className: 'attachments' }, ...attachments.map(fileName)));
        return element;
      }),
    );
    const turns = this.ended ? [] : [...(transcript?.running.values() ?? [])];
    this.composer.busy = turns.length > 0;
    this.working.hidden = turns.length + outbox.length === 0 || turns.some((turn) => turn.streaming);
    this.prompts.hidden = this.asked || outbox.length > 0 || this.prompts.childElementCount === 0;
  }

  private send(text: string, files: File[]) {
    const { store, canStart } = this.options;
    if (this.ended && !canStart) return this.composer.restore(text, files);
    if (this.ended) this.restart();
    const message = { key: newKey(), text, attachments: files.map(({ name }) => name) };
    store.update({ outbox: [...store.saved.outbox, message] });
    this.alert.replaceChildren();
    this.following = true;
    this.showProgress();
    this.deliver(message, files);
  }

  private deliver(message: Outgoing, files: File[]) {
    const { store } = this.options;
    const isWanted = () => store.saved.outbox.includes(message);
    this.sending = this.sending.then(async () => {
      try {
        if (!isWanted()) return;
        const { chat, transcript } = await this.open();
        await transcript.saveDrafts();
        message.runId = await chat.send(message.text, { attachments: files.length > 0 ? files : undefined, idempotencyKey: message.key });
        store.update({});
      } catch (error) {
        if (!isWanted()) return;
        this.takeBack(message, files);
        this.report(error);
      }
      this.showProgress();
    });
  }

  private takeBack(message: Outgoing, files: File[]) {
    const { store } = this.options;
    store.update({ outbox: store.saved.outbox.filter((other) => other !== message) });
    this.composer.restore(message.text, files);
  }

  private stop() {
    const [runId] = this.conversation?.transcript.running.keys() ?? [];
    if (runId) this.conversation?.chat.cancel(runId).catch((error) => this.report(error));
  }

  /** The server no longer takes the conversation's token. What is on the screen stays there to be read. */
  private end({ chat, transcript }: Conversation) {
    const { store, canStart } = this.options;
    const isEmpty = transcript.seen.size === 0;
    for (const message of store.saved.outbox.filter(({ runId }) => !runId).reverse()) this.takeBack(message, []);
    chat.close();
    store.forgetConversation();
    this.ended = true;
    this.connection.replaceChildren();
    this.showProgress();
    const again = h('button', { type: 'button', onclick: () => this.restart() }, t('restart'));
    this.alert.replaceChildren(t('expired'), ...(canStart && !isEmpty ? [again] : []));
  }

  private restart() {
    // A conversation that is still being opened is as new as one can be.
    if (this.opening && !this.conversation) return;
    this.conversation?.chat.close();
    this.options.store.forgetConversation();
    this.conversation = this.opening = undefined;
    this.asked = this.ended = false;
    this.handover.hidden = true;
    for (const element of [this.history, this.alert, this.connection]) element.replaceChildren();
    this.showProgress();
    this.composer.focus();
    this.open().catch((error) => this.report(error));
  }

  private report(error: unknown) {
    const refused = error instanceof AmbitError && error.code === 'UNAUTHENTICATED';
    if (refused && this.conversation) this.end(this.conversation);
    else this.alert.replaceChildren(refused ? t('unavailable') : explain(error));
  }

  private announce(text: string) {
    const line = this.announcer.appendChild(h('p', {}, text));
    setTimeout(() => line.remove(), 10_000);
  }

  /** The browser delivers a message only if the framing page has the origin that is named. */
  private post(message: HostMessage) {
    if (window.parent === window) return;
    const parent: string | undefined = location.ancestorOrigins?.[0];
    for (const origin of new Set([location.origin, ...this.options.look.allowedOrigins])) {
      // Where the parent's origin is known, skipping the others spares the console a warning for each.
      if (!parent || parent === 'null' || parent === origin) window.parent.postMessage(message, origin);
    }
  }
}

function parseContext(text: string | undefined): unknown {
  try {
    return text ? JSON.parse(text) : undefined;
  } catch {
    console.warn('The chat ignores its context, which is not JSON.');
    return undefined;
  }
}
