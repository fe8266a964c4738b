import { type ChatEventFragment, ConversationEventsDocument, type FaultFragment, RunEventsDocument } from './generated';
import { serverSentEvents } from './sse';

/** An operation's text with its types. graphql-codegen makes these too, with `documentMode: 'string'`. */
export interface Operation<Result, Variables> {
  __apiType?: (variables: Variables) => Result;
  toString(): string;
}

export interface ClientOptions {
  /** The server's address, such as `https://ambit.example.com`. */
  url: string;
  /** Any credential. A function is asked before each request, and again with the token that the server refused. */
  token: string | ((refused?: string) => string | Promise<string>);
}

export interface StreamOptions {
  /** The cursor of the last event that you have. Without it, the stream starts at the first event. */
  after?: string;
  /** Ends the stream quietly. */
  signal?: AbortSignal;
  /** Hears when the connection is made and when it is lost. */
  onConnection?: (connected: boolean) => void;
}

export class AmbitError extends Error {
  override readonly name = 'AmbitError';
  /** The server's code, or `NETWORK` if no whole answer came. */
  readonly code: string;
  readonly requestId?: string;
  readonly retryAfterMs?: number;
  readonly userErrors: FaultFragment[] = [];

  constructor(code: string, message: string, more: Partial<Pick<AmbitError, 'requestId' | 'retryAfterMs' | 'userErrors' | 'cause'>> = {}) {
    super(message);
    this.code = code;
    Object.assign(this, more);
  }

  /** Whether the same request may work later. */
  get transient(): boolean {
    return ['NETWORK', 'INTERNAL', 'RATE_LIMITED'].includes(this.code);
  }
}

interface Answer<Result> {
  data?: Result | null;
  errors?: { message: string; extensions?: { code?: string; requestId?: string } }[];
}

/** The server sends a comment every 15 seconds, so a stream that is silent for this long is dead. */
const SILENCE_MS = 45_000;
const LONGEST_PAUSE_MS = 5_000;
const CODES: Record<number, string> = {
  401: 'UNAUTHENTICATED',
  403: 'FORBIDDEN',
  404: 'NOT_FOUND',
  413: 'LIMIT_REACHED',
  429: 'RATE_LIMITED',
};

export class Client {
  readonly url: string;
  private readonly token: ClientOptions['token'];

  constructor({ url, token }: ClientOptions) {
    this.url = url.replace(/\/+$/, '');
    this.token = token;
  }

  /** Runs a query or a mutation, and throws its `errors` or `userErrors`. Files among the variables are uploaded. */
  async request<Result, Variables>(
    operation: Operation<Result, Variables>,
    variables: NoInfer<Variables>,
    signal?: AbortSignal,
  ): Promise<Result> {
    const response = await this.fetch('/graphql', { ...encode(operation, variables), signal });
    const data = unwrap<Result>(await response.json().catch(lost(signal)));
    const payloads = Object.values(data as Record<string, { userErrors?: FaultFragment[] } | null>);
    const userErrors = payloads.flatMap((payload) => payload?.userErrors ?? []);
    if (userErrors.length === 0) return data;
    throw new AmbitError(userErrors[0].code ?? 'INVALID', userErrors.map(({ message }) => message).join(' '), { userErrors });
  }

  /** The bytes at a `downloadPath`. */
  async download(path: string, signal?: AbortSignal): Promise<Blob> {
    if (!path.startsWith('/')) throw new AmbitError('INVALID', 'A download path starts with a slash.');
    return (await this.fetch(path, { signal })).blob().catch(lost(signal));
  }

  /** Runs any subscription over one connection, and throws if that is lost. */
  async *subscribe<Result, Variables>(
    operation: Operation<Result, Variables>,
    variables: NoInfer<Variables>,
    { signal, onConnection }: Omit<StreamOptions, 'after'> = {},
  ): AsyncGenerator<Result, void> {
    if (signal?.aborted) return;
    const connection = new AbortController();
    const close = () => connection.abort();
    signal?.addEventListener('abort', close);
    let silence: ReturnType<typeof setTimeout> | undefined;
    const heard = () => {
      clearTimeout(silence);
      silence = setTimeout(close, SILENCE_MS);
    };
    try {
      heard();
      const request = encode(operation, variables);
      const headers = { ...request.headers, accept: 'text/event-stream' };
      const response = await this.fetch('/graphql', { ...request, headers, signal: connection.signal });
      if (!response.body || !response.headers.get('content-type')?.startsWith('text/event-stream')) {
        yield unwrap<Result>(await response.json());
        return;
      }
      onConnection?.(true);
      for await (const { event, data } of serverSentEvents(response.body, heard)) {
        if (event === 'complete' || signal?.aborted) return;
        if (event === 'next') yield unwrap<Result>(JSON.parse(data));
      }
      throw new AmbitError('NETWORK', 'The stream was cut off.');
    } catch (error) {
      if (!signal?.aborted) throw error instanceof AmbitError ? error : network(error);
    } finally {
      clearTimeout(silence);
      signal?.removeEventListener('abort', close);
      close();
    }
  }

  /** A run's events, each once, through dropped connections and restarts. It ends with `RunEnded`. */
  async *runEvents(runId: string, options: StreamOptions = {}): AsyncGenerator<ChatEventFragment, void> {
    const open = (after?: string) => this.subscribe(RunEventsDocument, { runId, after }, options);
    // Resumed after its last event, a run's stream has nothing to give, and only its status says that it is over.
    const isOver = async () => Boolean((await this.request(RUN_END, { runId }, options.signal)).run?.endedAt);
    for await (const event of this.resume(open, options, isOver)) {
      yield event;
      if (event.__typename === 'RunEnded') return;
    }
  }

  /** The same for every run of a conversation. It ends only by `signal`, or by an error that will not pass. */
  conversationEvents(conversationId: string, options: StreamOptions = {}): AsyncGenerator<ChatEventFragment, void> {
    return this.resume((after) => this.subscribe(ConversationEventsDocument, { conversationId, after }, options), options);
  }

  private async *resume(
    open: (after?: string) => AsyncIterable<{ event: ChatEventFragment }>,
    { after, signal, onConnection }: StreamOptions,
    isOver?: () => Promise<boolean>,
  ): AsyncGenerator<ChatEventFragment, void> {
    let failures = 0;
    let wasOver = false;
    while (!signal?.aborted) {
      const opened = Date.now();
      let cause: unknown;
      try {
        for await (const { event } of open(after)) {
          after = event.cursor;
          failures = 0;
          yield event;
        }
        if (wasOver) return;
        wasOver = (await isOver?.()) ?? false;
        if (wasOver) continue;
      } catch (error) {
        cause = error;
      }
      if (signal?.aborted) return;
      if (Date.now() - opened > LONGEST_PAUSE_MS) failures = 0;
      // A stream ends when the token that opened it expires. If there is no newer one, the next try gets a 401.
      if (cause instanceof AmbitError && cause.code === 'UNAUTHENTICATED' && failures++ === 0) continue;
      if (cause && !(cause instanceof AmbitError && cause.transient)) throw cause;
      onConnection?.(false);
      await backOff(failures++, cause, signal);
    }
  }

  private async fetch(path: string, init: RequestInit & { headers?: Record<string, string> }): Promise<Response> {
    const credential = (refused?: string) => (typeof this.token === 'string' ? this.token : this.token(refused));
    const send = (token: string) => {
      const headers = { ...init.headers, authorization: `Bearer ${token}` };
      return fetch(this.url + path, { ...init, headers }).catch(lost(init.signal));
    };
    const token = await credential();
    let response = await send(token);
    if (response.status === 401) {
      const fresh = await credential(token);
      if (fresh !== token) response = await send(fresh);
    }
    if (response.ok) return response;

    const { status, headers } = response;
    const answer: Answer<never> | null = await response.json().catch(() => null);
    const error = answer?.errors?.[0];
    const code = status === 429 ? CODES[status] : (error?.extensions?.code ?? CODES[status]);
    throw new AmbitError(code ?? (status >= 500 ? 'NETWORK' : 'BAD_REQUEST'), error?.message ?? `HTTP ${status}`, {
      requestId: error?.extensions?.requestId,
      retryAfterMs: Number(headers.get('retry-after')) * 1000 || undefined,
    });
  }
}

const RUN_END: Operation<{ run: { endedAt: string | null } | null }, { runId: string }> =
  'query($runId:ID!){run(id:$runId){endedAt}}';

/** Waits for longer after each failure, with jitter so that a restarted server is not met by everyone at once. */
export function backOff(failures: number, cause: unknown, signal?: AbortSignal): Promise<void> {
  const asked = cause instanceof AmbitError ? cause.retryAfterMs : undefined;
  const ms = asked ?? Math.min(250 * 2 ** failures, LONGEST_PAUSE_MS) * (0.5 + Math.random() / 2);
  return new Promise((resolve) => {
    const wake = () => {
      clearTimeout(timer);
      signal?.removeEventListener('abort', wake);
      resolve();
    };
    const timer = setTimeout(wake, signal?.aborted ? 0 : ms);
    signal?.addEventListener('abort', wake);
  });
}

function network(cause: unknown): AmbitError {
  return new AmbitError('NETWORK', 'The server could not be reached.', { cause });
}

function lost(signal?: AbortSignal | null) {
  return (cause: unknown): never => {
    throw signal?.aborted ? cause : network(cause);
  };
}

function unwrap<Result>({ data, errors }: Answer<Result>): Result {
  if (data && !errors?.length) return data;
  const { message = 'The answer has no data.', extensions } = errors?.[0] ?? {};
  throw new AmbitError(extensions?.code ?? 'INTERNAL', message, { requestId: extensions?.requestId });
}

/** JSON, or where there are files the GraphQL multipart request convention. */
function encode(operation: { toString(): string }, variables: unknown) {
  const files: [path: string, file: Blob][] = [];
  const paths = new Map<unknown, string>();
  const json = JSON.stringify({ query: String(operation), variables }, function (this: unknown, key, value: unknown) {
    const parent = paths.get(this);
    const path = parent ? `${parent}.${key}` : key;
    if (value instanceof Blob) {
      files.push([path, value]);
      return null;
    }
    if (typeof value === 'object') paths.set(value, path);
    return value;
  });
  const headers: Record<string, string> = files.length > 0 ? {} : { 'content-type': 'application/json' };
  if (files.length === 0) return { method: 'POST', headers, body: json };

  const body = new FormData();
  body.set('operations', json);
  body.set('map', JSON.stringify(Object.fromEntries(files.map(([path], index) => [index, [path]]))));
  files.forEach(([, file], index) => body.set(String(index), file));
  return { method: 'POST', headers, body };
}
