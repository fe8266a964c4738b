// Turns a conversation's events into elements. A reload replays them all, so this is the only way in.

import type { ChatEventFragment, FileInfoFragment, RunInfoFragment } from '../../client/src';
import { feedback, type FileCard, fileCard, note, secretCard, type Services, sourceList } from './cards';
import { h, icon, ICONS } from './dom';
import { markdown } from './markdown';
import type { Store } from './store';
import { t, type Words } from './words';

type EventOf<Name> = Extract<ChatEventFragment, { __typename: Name }>;

interface Turn {
  /** The reply that is still arriving. */
  streaming?: { bubble: HTMLElement; body: HTMLElement; text: string };
  reply?: string;
  /** Where the person's files go. */
  attachments?: HTMLElement;
  actions: number;
}

const STEP_WORDS: [RegExp, keyof Words][] = [
  [/^knowledge_/, 'searching'],
  [/^salesforce_(create|update|upsert|delete)/, 'changing'],
  [/^(salesforce_(query|search|describe)|dataset_)/, 'reading'],
  [/^image_read/, 'looking'],
  [/^memory_/, 'remembering'],
  [/^code_/, 'calculating'],
  [/^(file|draft)_create/, 'writing'],
  [/^web_/, 'browsing'],
];

/** The agent's own bookkeeping, and tools whose result has a place of its own on the page. */
const UNSHOWN_STEPS = /^(reply_withhold|heartbeat_wait|task_record|task_hand_over|lead_save|secret_ask|draft_read)$/;
/** An editor named these, for the people whom the agent serves. */
const NAMED_STEPS = /^(?:action|http|mcp|flow|apex)_(.+)/;

function stepName(tool: string): string {
  const key = STEP_WORDS.find(([pattern]) => pattern.test(tool))?.[1];
  const words = NAMED_STEPS.exec(tool)?.[1].replaceAll('_', ' ');
  return words ? words.charAt(0).toUpperCase() + words.slice(1) : t(key ?? 'working').replace('…', '');
}

export function bubble(kind: 'person' | 'agent' | 'teammate', author: string, content: Node | string) {
  const body = h('div', { className: 'body', dir: 'auto' }, content);
  const label = h('div', { className: kind === 'teammate' ? 'author' : 'unseen' }, author);
  return { bubble: h('div', { className: `message ${kind}` }, label, body), body };
}

export function fileName(name: string) {
  return h('div', { className: 'chip' }, icon(ICONS.file), h('bdi', { className: 'name' }, name));
}

export class Transcript {
  /** Announcements are made elsewhere, a whole message at a time, and so the log itself is silent. */
  readonly element = h('div', { className: 'log', role: 'log', 'aria-live': 'off' });
  /** The runs that have begun and not ended. */
  readonly running = new Map<string, Turn>();
  readonly seen = new Set<string>();
  private readonly steps = new Map<string, HTMLElement>();
  private readonly files = new Map<string, FileCard>();

  constructor(
    private readonly nickname: string,
    private readonly store: Store,
    private readonly services: Services,
    private readonly onAction: (event: EventOf<'ActionRequested'>) => void,
  ) {}

  apply(event: ChatEventFragment) {
    const { runId } = event;
    const turn = this.running.get(runId) ?? { actions: 0 };
    const fromTeammate = event.__typename === 'MessageAdded' && event.message.author === 'TEAMMATE';
    if (!this.seen.has(runId) && !fromTeammate) this.running.set(runId, turn);
    this.seen.add(runId);

    switch (event.__typename) {
      case 'TextDelta':
        return this.stream(turn, event.text);
      case 'TextReset':
        turn.streaming?.bubble.remove();
        turn.streaming = undefined;
        return;
      case 'MessageAdded':
        return this.message(turn, event);
      case 'ToolStarted':
      case 'ToolFinished':
        return this.step(runId, event.call, event.__typename === 'ToolFinished' ? event.call.outcome : null);
      case 'ApprovalRequested':
        this.announceOnce(event.approval.id, t('approval'));
        return this.step(runId, event.approval.call, 'WAITING');
      case 'ActionRequested':
        if (this.store.once(`action ${runId} ${turn.actions++}`)) this.onAction(event);
        return;
      case 'FileAdded':
        this.announceOnce(event.file.id, event.file.name);
        return this.file(turn, event.file);
      case 'SecretRequested':
        return this.secret(event);
      case 'RunEnded':
        return this.end(turn, event.run);
    }
  }

  /** Brings drafts up to date, since the agent can change one after it was shown. */
  refresh(files: FileInfoFragment[]) {
    for (const file of files) this.files.get(file.id)?.update?.(file);
  }

  async saveDrafts() {
    await Promise.all([...this.files.values()].map((card) => card.flush?.()));
  }

  private announceOnce(id: string, text: string) {
    if (this.store.once(`said ${id}`)) this.services.announce(text);
  }

  private stream(turn: Turn, text: string) {
    if (!turn.streaming) {
      turn.streaming = { ...bubble('agent', this.nickname, ''), text: '' };
      this.element.append(turn.streaming.bubble);
    }
    const { streaming } = turn;
    streaming.text += text;
    const { length } = streaming.text;
    // Of the deltas that arrive within a frame, only the last is drawn.
    requestAnimationFrame(() => {
      if (turn.streaming === streaming && streaming.text.length === length) draw(streaming.body, streaming.text);
    });
  }

  private message(turn: Turn, { runId, message }: EventOf<'MessageAdded'>) {
    if (message.author === 'PERSON') {
      const { bubble: element } = bubble('person', t('you'), message.text);
      this.element.append(element);
      if (message.attachments.length === 0) return;
      turn.attachments = h('div', { className: 'attachments' }, ...message.attachments.map(fileName));
      element.append(turn.attachments);
      const show = (run?: RunInfoFragment | null) => {
        for (const file of run?.files ?? []) if (file.kind === 'ATTACHMENT') this.file(turn, file);
      };
      // If this fails the names stay, and the run's end brings the files.
      this.services.chat.run(runId).then(show, () => undefined);
      return;
    }

    const isAgent = message.author === 'AGENT';
    const author = isAgent ? this.nickname : t('teammate');
    const { bubble: element, body } = (isAgent && turn.streaming) || bubble(isAgent ? 'agent' : 'teammate', author, '');
    draw(body, message.text);
    if (!element.parentNode) this.element.append(element);
    if (isAgent) {
      turn.streaming = undefined;
      turn.reply = message.text;
    }
    this.announceOnce(message.id, `${author}: ${body.innerText}`);
  }

  private step(runId: string, { id, tool }: { id: string; tool: string }, outcome: string | null | undefined) {
    const key = `${runId} ${id}`;
    if (UNSHOWN_STEPS.test(tool) && outcome !== 'WAITING' && !this.steps.has(key)) return;
    const item = this.steps.get(key) ?? h('li');
    if (!item.parentNode) {
      this.steps.set(key, item);
      const last = this.element.lastElementChild;
      (last?.matches('.steps') ? last : this.element.appendChild(h('ul', { className: 'steps' }))).append(item);
    }
    const name = stepName(tool);
    if (!outcome) item.replaceChildren(h('span', { className: 'spinner' }), name);
    else if (outcome === 'WAITING') item.replaceChildren(h('span', { className: 'spinner' }), `${name} · ${t('approval')}`);
    else if (outcome === 'OK' || outcome === 'SIMULATED') item.replaceChildren(icon(ICONS.done), name);
    else item.replaceChildren(icon(ICONS.close), `${name} · ${t('notDone')}`);
  }

  private file(turn: Turn, file: FileInfoFragment) {
    if (this.files.has(file.id)) return this.refresh([file]);
    const card = fileCard(file, this.services);
    this.files.set(file.id, card);
    const place = file.kind === 'ATTACHMENT' ? turn.attachments : undefined;
    place?.querySelector('.chip')?.remove();
    (place ?? this.element).append(card.element);
  }

  private secret({ runId, name, description }: EventOf<'SecretRequested'>) {
    const id = `secret-${runId}-${encodeURIComponent(name)}`;
    if (this.store.has(id)) return this.element.append(note(t('secretSent', name)));
    this.element.append(secretCard(id, name, description, this.services, () => this.store.once(id)));
    this.announceOnce(id, `${name}: ${description}`);
  }

  private end(turn: Turn, run: RunInfoFragment) {
    this.running.delete(run.id);
    if (turn.streaming) draw(turn.streaming.body, turn.streaming.text);
    for (const [key, item] of this.steps) {
      if (key.startsWith(`${run.id} `)) item.querySelector('.spinner')?.replaceWith(icon(ICONS.close));
    }
    for (const file of run.files) this.file(turn, file);

    if (run.status === 'COMPLETED') {
      if (turn.reply === undefined) return;
      this.element.append(h('div', { className: 'after' }, sourceList(run), feedback(run, turn.reply, this.services)));
    } else if (run.stopReason !== 'BLOCKED' || turn.reply === undefined) {
      const text = t(run.status === 'CANCELLED' ? 'stopped' : 'failed');
      this.element.append(note(text));
      this.announceOnce(run.id, text);
    }
  }
}

/** Keeps the blocks that have not changed, so that a selection or the focus in them survives the next delta. */
function draw(body: HTMLElement, text: string) {
  const blocks = [...markdown(text).childNodes];
  const shown = [...body.childNodes];
  let same = 0;
  while (same < shown.length && shown[same].isEqualNode(blocks[same] ?? null)) same++;
  for (const block of shown.slice(same)) block.remove();
  body.append(...blocks.slice(same));
}
