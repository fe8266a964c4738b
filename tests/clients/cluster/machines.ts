// The processes of a cluster: PostgreSQL, an S3 server, and Ambit servers that can be killed and paused.

import { execFile, execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, readdirSync } from 'node:fs';
import { mkdtemp, rm } from 'node:fs/promises';
import { type AddressInfo, createServer } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { BINARY, CACHE, eventually } from '../support';

const POSTGRES = '/usr/lib/postgresql';
const BUCKET = 'ambit';
const exec = promisify(execFile);

async function freePorts(count: number): Promise<number[]> {
  const sockets = Array.from({ length: count }, () => createServer().listen(0, '127.0.0.1'));
  await Promise.all(sockets.map((socket) => once(socket, 'listening')));
  const ports = sockets.map((socket) => (socket.address() as AddressInfo).port);
  await Promise.all(sockets.map((socket) => once(socket.close(), 'close')));
  return ports;
}

/** Unlike `launch`, it passes variables and signals, and keeps the output. */
function start(program: string, args: string[], variables: Record<string, string>) {
  const child = spawn(program, args, { env: { PATH: process.env.PATH, ...variables } });
  const closed = once(child, 'close');
  const kill = () => child.kill('SIGKILL');
  process.once('exit', kill);
  let output = '';
  for (const stream of [child.stdout, child.stderr]) stream.setEncoding('utf8').on('data', (text) => (output += text));
  const stop = async () => {
    process.off('exit', kill);
    kill();
    await closed;
  };
  async function until<T>(what: string, ask: () => T | undefined | Promise<T | undefined>): Promise<T> {
    try {
      return await eventually(what, () => {
        if (child.exitCode !== null || child.signalCode !== null) throw new Error('it exited');
        return ask();
      });
    } catch (cause) {
      await stop();
      throw new Error(`${program} did not start:\n${output}`, { cause });
    }
  }
  return { output: () => output, signal: (signal: NodeJS.Signals) => child.kill(signal), stop, until };
}

const answers = (url: string, init?: RequestInit) =>
  fetch(url, init).then(
    ({ ok }) => ok || undefined,
    () => undefined,
  );

export async function startPostgres() {
  const [version] = readdirSync(POSTGRES)
    .filter((name) => existsSync(join(POSTGRES, name, 'bin/initdb')))
    .sort((a, b) => Number(b) - Number(a));
  const dir = await mkdtemp(join(tmpdir(), 'ambit-postgres-'));
  // PostgreSQL refuses to run as root.
  const id = (flag: string) => Number(execFileSync('id', [flag, 'postgres']));
  const user = process.getuid?.() === 0 ? { uid: id('-u'), gid: id('-g') } : undefined;
  if (user) await exec('chown', ['postgres', dir]);
  const run = (program: string, args: string[]) =>
    exec(join(POSTGRES, version, 'bin', program), ['--pgdata', join(dir, 'data'), ...args], { cwd: dir, ...user });

  const [port] = await freePorts(1);
  const options = ['--log', join(dir, 'log'), '--wait', '--options', `-h 127.0.0.1 -p ${port} -k ${dir} -N 300`];
  await run('initdb', ['--username', 'postgres', '--auth', 'trust', '--encoding', 'UTF8', '--no-locale', '--no-sync']);
  await run('pg_ctl', [...options, 'start']);
  return {
    variables: { AMBIT_DATABASE_URL: `postgres://postgres@127.0.0.1:${port}/postgres` },
    psql: join(POSTGRES, version, 'bin/psql'),
    restart: () => run('pg_ctl', [...options, '--mode', 'fast', 'restart']),
    whileDown: async (act: () => Promise<unknown>) => {
      await run('pg_ctl', ['--mode', 'fast', 'stop']);
      await act().finally(() => run('pg_ctl', [...options, 'start']));
    },
    stop: () => run('pg_ctl', ['--mode', 'immediate', 'stop']).finally(() => rm(dir, { recursive: true })),
  };
}

export async function startS3() {
  const dir = await mkdtemp(join(tmpdir(), 'ambit-s3-'));
  const names = ['master', 'volume', 'filer', 's3'].flatMap((part) => [`${part}.port`, `${part}.port.grpc`]);
  const ports = new Map((await freePorts(names.length)).map((port, index) => [names[index], port]));
  const [accessKey, secretKey] = ['cluster-test', 'cluster-test-secret'];
  const weed = start(
    join(CACHE, 'seaweedfs/bin/weed'),
    [
      ...['server', '-s3', `-dir=${dir}`, '-ip=127.0.0.1', '-ip.bind=127.0.0.1', '-s3.port.iceberg=0'],
      ...['-master.peers=none', '-master.telemetry=false', '-master.volumeSizeLimitMB=16', '-volume.max=32'],
      ...[...ports].map(([name, port]) => `-${name}=${port}`),
    ],
    { AWS_ACCESS_KEY_ID: accessKey, AWS_SECRET_ACCESS_KEY: secretKey },
  );
  const endpoint = `http://127.0.0.1:${ports.get('s3.port')}`;
  // A bucket is a folder of the filer.
  const folder = `http://127.0.0.1:${ports.get('filer.port')}/buckets/${BUCKET}/`;
  await weed.until('S3', () => answers(`${endpoint}/healthz`));
  await weed.until('the bucket', () => answers(folder, { method: 'POST' }));
  return {
    variables: {
      AMBIT_S3__BUCKET: BUCKET,
      AMBIT_S3__ENDPOINT: endpoint,
      AMBIT_S3__REGION: 'us-east-1',
      AMBIT_S3__ACCESS_KEY: accessKey,
      AMBIT_S3__SECRET_KEY: secretKey,
    },
    stop: () => weed.stop().then(() => rm(dir, { recursive: true })),
  };
}

export type Member = Awaited<ReturnType<typeof startMember>>;

/** One server. It has an empty folder of its own, unless `variables` name one. */
export async function startMember(name: string, variables: Record<string, string>) {
  const dir = await mkdtemp(join(tmpdir(), 'ambit-member-'));
  const server = start(BINARY, ['serve'], { AMBIT_LISTEN: '127.0.0.1:0', AMBIT_DATA_DIR: dir, ...variables });
  const url = await server.until('its address', () => /listening on (http:\S+)\. /.exec(server.output())?.[1]);
  const isReady = () => answers(`${url}/readyz`);
  await server.until('it to be ready', isReady);
  return {
    name,
    url,
    firstKey: /only once:\s+(\S+)/.exec(server.output())?.[1],
    isReady,
    output: server.output,
    signal: server.signal,
    stop: () => server.stop().then(() => rm(dir, { recursive: true, force: true })),
  };
}
