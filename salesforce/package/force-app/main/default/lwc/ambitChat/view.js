import { messageOf } from 'c/ambitErrors';

const HANDOVERS = { WAITING: 'Waiting for a teammate.', ANSWERED: 'A teammate has taken over.' };

export const EMPTY_VIEW = { ready: false, entries: [], secrets: [] };

/** What the template shows of a session. */
export function viewOf(session, nickname) {
  const names = { PERSON: 'You', AGENT: nickname ?? 'Agent', TEAMMATE: 'Teammate' };
  const fileNames = new Set([...session.transcript.files.values()].map(({ name }) => name));
  let lastReply;
  let lastAuthor;

  const entries = session.transcript.entries.map((entry) => {
    const { message, run } = entry;
    if (run) {
      const rateable = run.status === 'COMPLETED' && lastAuthor === 'AGENT';
      lastAuthor = undefined;
      return { ...entry, rateable, author: names.AGENT };
    }
    if (!message) return entry;
    lastAuthor = message.author;
    if (message.author === 'AGENT') lastReply = message.text;
    return {
      ...entry,
      author: names[message.author],
      isOwn: message.author === 'PERSON',
      classes: `bubble ${message.author.toLowerCase()}`,
      attached: message.attachments.filter((name) => !fileNames.has(name)).join(', '),
    };
  });

  return {
    ready: true,
    entries,
    lastReply,
    secrets: session.secrets,
    busy: session.activeRuns.length > 0,
    hasEarlier: Boolean(session.earlier),
    handover: HANDOVERS[session.handover],
    trouble: session.trouble && messageOf(session.trouble),
  };
}
