import { AmbitError, backOff, Client, type StreamOptions } from './client';
import {
  ConversationStartDocument,
  type ConversationStartInput,
  ConversationStateDocument,
  ConversationTokenRenewDocument,
  DraftUpdateDocument,
  MessageSendDocument,
  type Rating,
  ReplyRateDocument,
  RunCancelDocument,
  RunDocument,
  SecretProvideDocument,
} from './generated';

/** All that is needed to go on with a conversation, on another page or after a reload. */
export interface ChatSession {
  conversationId: string;
  token: string;
  tokenExpiresAt?: string | null;
}

export interface ChatOptions {
  /** Hears of each renewed token, so that you can store it. */
  onSession?: (session: ChatSession) => void;
}

export interface SendOptions {
  attachments?: Blob[];
  /** One is made up if you give none. */
  idempotencyKey?: string;
}

const SEND_ATTEMPTS = 8;
const RENEWAL_RETRY_MS = 5_000;
/** Bounds the harm of a clock that is behind the server's. */
const LONGEST_RENEWAL_MS = 300_000;

/** A random idempotency key. `crypto.randomUUID` is missing from pages served over plain HTTP. */
export function newKey(): string {
  return Array.from(crypto.getRandomValues(new Uint8Array(16)), (byte) => byte.toString(16).padStart(2, '0')).join('');
}

/** One conversation, held by a conversation token that it renews until `close`. */
export class Chat {
  /** Acts with the conversation's current token. */
  readonly client: Client;
  private current: ChatSession;
  private readonly options: ChatOptions;
  private readonly closing = new AbortController();
  private renewal?: ReturnType<typeof setTimeout>;

  static async start(client: Client, input: ConversationStartInput, options?: ChatOptions): Promise<Chat> {
    const { conversation, token, tokenExpiresAt } = (await client.request(ConversationStartDocument, { input })).conversationStart;
    if (!conversation || !token) throw new AmbitError('INTERNAL', 'The server gave no conversation.');
    return new Chat(client.url, { conversationId: conversation.id, token, tokenExpiresAt }, options);
  }

  /** Joins a conversation that was started earlier, or by your own server. */
  constructor(url: string, session: ChatSession, options: ChatOptions = {}) {
    this.current = session;
    this.options = options;
    this.client = new Client({ url, token: () => this.current.token });
    this.renewIn(halfLife(session) ?? 0);
  }

  get session(): ChatSession {
    return this.current;
  }

  /** Gives the id of the message's run. If the server is out of reach it tries again, and the agent answers once. */
  async send(text: string, { attachments, idempotencyKey = newKey() }: SendOptions = {}): Promise<string> {
    const { signal } = this.closing;
    const variables = { conversationId: this.current.conversationId, text, attachments, idempotencyKey };
    for (let failures = 0; ; failures++) {
      try {
        const { run } = (await this.client.request(MessageSendDocument, variables, signal)).messageSend;
        if (!run) throw new AmbitError('INTERNAL', 'The server gave no run.');
        return run.id;
      } catch (error) {
        if (!(error instanceof AmbitError && error.code === 'NETWORK') || failures + 1 === SEND_ATTEMPTS) throw error;
        await backOff(failures, error, signal);
      }
    }
  }

  /** Sends a message, and gives its run once that has ended. */
  async ask(text: string, options?: SendOptions) {
    const { signal } = this.closing;
    for await (const event of this.client.runEvents(await this.send(text, options), { signal })) {
      if (event.__typename === 'RunEnded') return event.run;
    }
    throw signal.reason ?? new AmbitError('INTERNAL', 'The run has no last event.');
  }

  /** Every event of the conversation, past and to come, until `close`. */
  events(options: Omit<StreamOptions, 'signal'> = {}) {
    return this.client.conversationEvents(this.current.conversationId, { ...options, signal: this.closing.signal });
  }

  /** Its files, and whether a person has taken over. */
  async state() {
    return (await this.client.request(ConversationStateDocument, { id: this.current.conversationId })).conversation;
  }

  async run(id: string) {
    return (await this.client.request(RunDocument, { id })).run;
  }

  async cancel(runId: string): Promise<void> {
    await this.client.request(RunCancelDocument, { id: runId });
  }

  /** Null takes a rating back. */
  async rate(runId: string, rating: Rating | null, comment?: string): Promise<void> {
    await this.client.request(ReplyRateDocument, { runId, rating, comment });
  }

  async updateDraft(id: string, text: string) {
    return (await this.client.request(DraftUpdateDocument, { id, text })).draftUpdate.file;
  }

  async provideSecret(name: string, value: string): Promise<void> {
    await this.client.request(SecretProvideDocument, { conversationId: this.current.conversationId, name, value });
  }

  /** Ends its streams and its renewals. The conversation stays on the server. */
  close(): void {
    clearTimeout(this.renewal);
    this.closing.abort();
  }

  private renewIn(ms: number) {
    if (this.closing.signal.aborted) return;
    this.renewal = setTimeout(() => void this.renew(), Math.min(ms, LONGEST_RENEWAL_MS));
    // In Node, a timer would keep the program from ending.
    (this.renewal as { unref?: () => void }).unref?.();
  }

  private async renew() {
    const { conversationId } = this.current;
    try {
      const renewed = await this.client.request(ConversationTokenRenewDocument, { conversationId }, this.closing.signal);
      const { token, tokenExpiresAt } = renewed.conversationTokenRenew;
      if (token) this.current = { conversationId, token, tokenExpiresAt };
    } catch (error) {
      // A token that is refused for good shows in the next request, and in the stream.
      if (error instanceof AmbitError && error.transient) this.renewIn(error.retryAfterMs ?? RENEWAL_RETRY_MS);
      return;
    }
    // A fresh token seems expired only to a clock that is ahead.
    this.renewIn(halfLife(this.current) ?? 30_000);
    this.options.onSession?.(this.current);
  }
}

function halfLife({ tokenExpiresAt }: ChatSession): number | undefined {
  const left = Date.parse(tokenExpiresAt ?? '') - Date.now();
  return left > 0 ? left / 2 : undefined;
}
