import type { ChatSession } from '../../client/src';

export interface Outgoing {
  key: string;
  text: string;
  attachments: string[];
  /** Set once the server has accepted it. */
  runId?: string;
}

/** What a reload must keep. The transcript is not here, since the server replays it. */
interface Saved {
  /** From the address: a preview link's secret, or a conversation token. */
  token?: string;
  context?: string;
  session?: ChatSession;
  /** Messages that the conversation's events have not shown yet. */
  outbox: Outgoing[];
  /** What must not happen again in a replay: actions, announcements and answered requests. */
  done: string[];
  typed: string;
}

/** One agent's state in one tab. Where a browser denies storage to frames, it lasts until a reload. */
export class Store {
  saved: Saved = { outbox: [], done: [], typed: '' };
  private readonly key: string;

  constructor(agentId: string) {
    this.key = `ambit.chat.${agentId}`;
    try {
      Object.assign(this.saved, JSON.parse(sessionStorage.getItem(this.key) ?? '{}'));
    } catch {
      // It starts empty.
    }
  }

  update(changes: Partial<Saved>) {
    Object.assign(this.saved, changes);
    try {
      sessionStorage.setItem(this.key, JSON.stringify(this.saved));
    } catch {
      // It stays in memory.
    }
  }

  forgetConversation() {
    this.update({ session: undefined, outbox: [], done: [] });
  }

  has(what: string): boolean {
    return this.saved.done.includes(what);
  }

  /** True only the first time. */
  once(what: string): boolean {
    if (this.has(what)) return false;
    this.update({ done: [...this.saved.done, what] });
    return true;
  }
}
