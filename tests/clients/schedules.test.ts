// Schedules under a test clock. libfaketime moves the server's time of day, and leaves its timers alone.

import assert from 'node:assert/strict';
import { existsSync, readdirSync } from 'node:fs';
import { mkdtemp, rename, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { test, type TestContext } from 'node:test';
import { call, eventually } from './support';
import { type Agent, outcomes, startRig } from './tools/rig';

const OPTIONS = { timeout: 180_000 };
const LIBRARY = readdirSync('/usr/lib')
  .map((folder) => `/usr/lib/${folder}/faketime/libfaketimeMT.so.1`)
  .find(existsSync);

interface Schedule {
  id: string;
  instructions: string;
  nextAt: string;
  runsLeft: number | null;
}

const inNewYork = (cron: string) => ({ cron, timeZone: 'America/New_York', runs: 100 });

/** Times are in UTC in 2030, written as `03-09 14:00`. */
const moment = (time: string) => new Date(`2030-${time.replace(' ', 'T')}:00Z`).toISOString();
const brief = (time: string) => new Date(time).toISOString().slice(5, 16).replace('T', ' ');

async function startAt(t: TestContext, time: string) {
  assert.ok(LIBRARY, 'this test needs the package libfaketime');
  const dir = await mkdtemp(join(tmpdir(), 'ambit-clock-'));
  const file = join(dir, 'offset');
  async function setClock(to: string) {
    await writeFile(`${file}.new`, `+${Math.ceil((Date.parse(moment(to)) - Date.now()) / 1000)}`.replace('+-', '-'));
    await rename(`${file}.new`, file);
  }
  await setClock(time);
  const rig = await startRig(t, '', {
    LD_PRELOAD: LIBRARY,
    FAKETIME_TIMESTAMP_FILE: file,
    FAKETIME_NO_CACHE: '1',
    FAKETIME_DONT_FAKE_MONOTONIC: '1',
    FAKETIME_DISABLE_SHM: '1',
  });
  t.after(() => rm(dir, { recursive: true }));

  const create = ({ agentId: id }: Agent, instructions: string, timing: object) =>
    rig.mutate(
      '$id: ID!, $instructions: String!, $timing: TimingInput!',
      'scheduleCreate(agentId: $id, instructions: $instructions, timing: $timing)',
      { id, instructions, timing },
    );
  const list = ({ agentId: id }: Agent) =>
    call<Schedule[]>(rig.server, 'query ($id: ID!) { schedules(agentId: $id) { id instructions nextAt runsLeft } }', {
      id,
    });

  /** When each schedule is next due, by its instructions, once none is due at `now`. */
  const next = (agent: Agent, now: string) =>
    eventually(`what is due at ${now}`, async () => {
      const times = (await list(agent)).map(({ instructions, nextAt }) => [instructions, brief(nextAt)]);
      return times.every(([, at]) => at > now) ? Object.fromEntries(times) : undefined;
    });

  /** When the runs that nobody asked for were started. */
  async function wakings({ agentId: id }: Agent) {
    type Runs = { runs: { nodes: { wokenBy: string | null; createdAt: string }[] } };
    const query = `query ($id: ID!) {
      agent(id: $id) { conversations(first: 50) { nodes { runs(first: 20) { nodes { wokenBy createdAt } } } } }
    }`;
    const { conversations } = await call<{ conversations: { nodes: Runs[] } }>(rig.server, query, { id });
    const runs = conversations.nodes.flatMap(({ runs }) => runs.nodes);
    return runs
      .filter(({ wokenBy }) => wokenBy)
      .map(({ createdAt }) => brief(createdAt))
      .sort();
  }
  const advance = (agent: Agent, to: string) => setClock(to).then(() => next(agent, to));
  return { ...rig, setClock, create, list, next, advance, wakings };
}

// Each has a server and a clock of its own, and spends most of its time waiting for the server's next look.
test('schedules', { ...OPTIONS, concurrency: true }, async (t) => {
  await Promise.all([
    t.test('keep their local time when clocks go forward', async (t) => {
      const rig = await startAt(t, '03-09 12:00');
      const agent = await rig.deploy({});
      await rig.create(agent, 'morning', inNewYork('0 9 * * *'));
      await rig.create(agent, 'night', inNewYork('30 2 * * *'));
      // 02:30 does not exist on the 10th, so that run is at 03:00.
      assert.deepEqual(await rig.advance(agent, '03-09 14:00'), { morning: '03-10 13:00', night: '03-10 07:00' });
      assert.deepEqual(await rig.advance(agent, '03-10 07:00'), { morning: '03-10 13:00', night: '03-11 06:30' });
      assert.deepEqual(await rig.advance(agent, '03-10 13:00'), { morning: '03-11 13:00', night: '03-11 06:30' });
      assert.deepEqual(await rig.wakings(agent), ['03-09 14:00', '03-10 07:00', '03-10 13:00']);
    }),

    t.test('run a daily time once, and an hourly one each hour, when clocks go back', async (t) => {
      const rig = await startAt(t, '11-03 04:50');
      const agent = await rig.deploy({});
      await rig.create(agent, 'daily', inNewYork('30 1 * * *'));
      await rig.create(agent, 'hourly', inNewYork('30 * * * *'));
      assert.deepEqual(await rig.advance(agent, '11-03 05:30'), { daily: '11-04 06:30', hourly: '11-03 06:30' });
      assert.deepEqual(await rig.advance(agent, '11-03 06:30'), { daily: '11-04 06:30', hourly: '11-03 07:30' });
      assert.deepEqual(await rig.wakings(agent), ['11-03 05:30', '11-03 05:30', '11-03 06:30']);
    }),

    t.test('run once when the server comes back in the hour that repeats', async (t) => {
      const rig = await startAt(t, '11-03 04:50');
      const agent = await rig.deploy({});
      await rig.create(agent, 'daily', inNewYork('30 1 * * *'));
      await rig.create(agent, 'often', inNewYork('*/20 * * * *'));
      await rig.server.restart(() => rig.setClock('11-03 06:10'));
      const moved = await eventually('both to run', async () => {
        const schedules = await rig.list(agent);
        return schedules.every(({ runsLeft }) => runsLeft !== 100) ? schedules : undefined;
      });
      assert.deepEqual(
        moved.map(({ nextAt }) => brief(nextAt)),
        ['11-04 06:30', '11-03 06:20'],
      );
      assert.deepEqual(await rig.wakings(agent), ['11-03 06:10', '11-03 06:10']);
    }),

    t.test('make up for a day of downtime with one run, and skip a paused agent', async (t) => {
      const rig = await startAt(t, '06-01 08:00');
      const [agent, paused] = [await rig.deploy({}), await rig.deploy({})];
      const hourly = { at: moment('06-01 09:00'), everyMinutes: 60, runs: 2 };
      await rig.create(agent, 'hourly', hourly);
      await rig.create(agent, 'once', { at: moment('06-01 15:00') });
      await rig.create(paused, 'hourly', hourly);
      await rig.mutate('$id: ID!', 'agentPause(id: $id)', { id: paused.agentId });

      await rig.server.restart(() => rig.setClock('06-02 08:20'));
      for (const one of [agent, paused])
        assert.deepEqual(await rig.next(one, '06-02 08:20'), { hourly: '06-02 09:00' });
      await rig.server.restart();
      await rig.mutate('$id: ID!', 'agentResume(id: $id)', { id: paused.agentId });
      assert.deepEqual(await rig.advance(agent, '06-02 09:00'), {});
      assert.deepEqual(await rig.next(paused, '06-02 09:00'), { hourly: '06-02 10:00' });
      assert.deepEqual(await rig.wakings(agent), ['06-02 08:20', '06-02 08:20', '06-02 09:00']);
      assert.deepEqual(await rig.wakings(paused), ['06-02 09:00']);
    }),

    t.test('that an agent makes wake its conversation, and make no more', async (t) => {
      const rig = await startAt(t, '06-01 08:00');
      const agent = await rig.deploy({ tools: ['SCHEDULING'] });
      const instructions = rig.plan(['schedule_create', { instructions: 'Again.', at: moment('06-03 08:00') }]);
      const asked = await rig.work(agent, ['schedule_create', { instructions, at: '2030-06-01T11:00:00+02:00' }]);
      assert.deepEqual(
        [outcomes(asked), await rig.next(agent, '06-01 08:00')],
        [['OK'], { [instructions]: '06-01 09:00' }],
      );
      await rig.advance(agent, '06-01 09:00');
      const query = 'query ($id: ID!) { conversation(id: $id) { runs { nodes { id } } } }';
      const { runs } = await call<{ runs: { nodes: { id: string }[] } }>(rig.server, query, {
        id: asked.conversation.id,
      });
      const woken = await Promise.all(runs.nodes.filter(({ id }) => id !== asked.id).map(({ id }) => rig.settled(id)));
      assert.deepEqual([woken.map(outcomes), await rig.list(agent)], [[['REFUSED']], []]);
    }),

    t.test('are at least 5 minutes apart, end within a year, and are at most 25', async (t) => {
      const rig = await startAt(t, '11-03 04:50');
      const agent = await rig.deploy({});
      const refused: [object, RegExp][] = [
        [{ everyMinutes: 4, runs: 2 }, /everyMinutes/],
        [{ cron: '*/4 * * * *', runs: 2 }, /every 5 minutes/],
        [{ cron: '0,58 0,23 * * *', runs: 2 }, /every 5 minutes/],
        [{ cron: '* * * * * *', runs: 2 }, /five fields/],
        [{ cron: '0 9 30 2 *', runs: 2 }, /never run/],
        [{ cron: '0 9 * * *', timeZone: 'Mars/Olympus', runs: 2 }, /timeZone/],
        [{ everyMinutes: 5 }, /needs `runs` or `endsAt`/],
        [{ everyMinutes: 5, endsAt: '2031-11-05T00:00:00Z' }, /next year/],
        [{ at: moment('11-02 00:00') }, /next year/],
        [{}, /Give `cron`/],
      ];
      for (const [timing, why] of refused) await assert.rejects(rig.create(agent, 'Check.', timing), why);
      const tries = await Promise.allSettled(
        Array.from({ length: 27 }, () => rig.create(agent, 'Check.', inNewYork('*/5 * * * *'))),
      );
      assert.equal(tries.filter(({ status }) => status === 'fulfilled').length, 25);
      await rig.mutate('$id: ID!', 'scheduleCancel(id: $id)', { id: (await rig.list(agent))[0].id });
      await rig.create(agent, 'Check.', { everyMinutes: 5, endsAt: '2031-11-03T00:00:00Z' });
    }),
  ]);
});
