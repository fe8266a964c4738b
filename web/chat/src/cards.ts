// The parts of a transcript that a person can act on.

import { AmbitError, type Chat, type FileInfoFragment, type Rating, type RunInfoFragment } from '../../client/src';
import { h, icon, iconButton, ICONS } from './dom';
import { t } from './words';

export interface Services {
  chat: Chat;
  /** Says it to a screen reader. */
  announce: (text: string) => void;
  /** Shows a failure. */
  report: (error: unknown) => void;
  focusComposer: () => void;
}

export interface FileCard {
  element: HTMLElement;
  update?: (file: FileInfoFragment) => void;
  /** Resolves once the server has the person's edits. */
  flush?: () => Promise<void>;
}

const IMAGE_TYPES = new Map(
  Object.entries({ png: 'png', jpg: 'jpeg', jpeg: 'jpeg', gif: 'gif', webp: 'webp', svg: 'svg+xml' }),
);
const LARGEST_PREVIEW = 20 * 1024 * 1024;
const AUTOSAVE_MS = 1500;

export function explain(error: unknown): string {
  if (!(error instanceof AmbitError)) return t('error');
  if (error.code === 'RATE_LIMITED') return t('slowDown');
  return ['INVALID', 'LIMIT_REACHED', 'CONFLICT', 'FORBIDDEN'].includes(error.code) ? error.message : t('error');
}

/** Shown by a `data:` address. Opened in a tab, an SVG at a `blob:` address would have this server's origin. */
export function preview(name: string, size: number, bytes: () => Promise<Blob>): HTMLImageElement | undefined {
  const type = IMAGE_TYPES.get(name.split('.').at(-1)?.toLowerCase() ?? '');
  if (!type || size > LARGEST_PREVIEW) return undefined;
  const image = h('img', { alt: name, hidden: true, onload: () => (image.hidden = false) });
  const reader = new FileReader();
  reader.onload = () => (image.src = String(reader.result));
  bytes().then(
    (blob) => reader.readAsDataURL(new Blob([blob], { type: `image/${type}` })),
    () => image.remove(),
  );
  return image;
}

function sizeOf(bytes: number): string {
  const [unit, amount] = bytes < 1e6 ? ['kilobyte', Math.max(bytes / 1e3, 0.1)] : ['megabyte', bytes / 1e6];
  return new Intl.NumberFormat(document.documentElement.lang, { style: 'unit', unit, maximumFractionDigits: 1 }).format(amount);
}

async function download({ name, downloadPath }: FileInfoFragment, chat: Chat) {
  const href = URL.createObjectURL(new Blob([await chat.client.download(downloadPath)], { type: 'application/octet-stream' }));
  h('a', { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

export function fileCard(file: FileInfoFragment, services: Services): FileCard {
  if (file.kind === 'DRAFT') return draftCard(file, services);
  const { chat, report } = services;
  const image = preview(file.name, file.size, () => chat.client.download(file.downloadPath));
  const row = h(
    'div',
    { className: 'row' },
    icon(ICONS.file),
    h('bdi', { className: 'name' }, file.name),
    h('bdi', { className: 'muted' }, sizeOf(file.size)),
    iconButton(ICONS.download, t('download', file.name), () => download(file, chat).catch(report)),
  );
  return { element: h('div', { className: 'card file' }, image, row) };
}

function draftCard(file: FileInfoFragment, { chat, report }: Services): FileCard {
  const id = `draft-${file.id}`;
  const editor = h('textarea', { id, dir: 'auto', rows: 7, value: file.draftText ?? '' });
  const status = h('span', { className: 'muted name', role: 'status' });
  let stored = editor.value;
  let saving = Promise.resolve();
  let timer: ReturnType<typeof setTimeout> | undefined;

  const write = async () => {
    const text = editor.value;
    if (text !== stored) await chat.updateDraft(file.id, text);
    stored = text;
    if (status.textContent && editor.value === text) status.textContent = t('saved');
  };
  // One at a time, so that an older text never lands after a newer one.
  const flush = () => (saving = saving.then(write, write));
  const save = () => flush().catch(report);
  editor.onchange = save;
  editor.oninput = () => {
    if (status.textContent !== t('unsaved')) status.textContent = t('unsaved');
    clearTimeout(timer);
    timer = setTimeout(save, AUTOSAVE_MS);
  };

  const element = h(
    'div',
    { className: 'card draft' },
    h('label', { htmlFor: id }, t('draft', file.name)),
    editor,
    h(
      'div',
      { className: 'row' },
      status,
      copyButton(() => editor.value, report),
      iconButton(ICONS.download, t('download', file.name), () => flush().then(() => download(file, chat)).catch(report)),
      h('button', { type: 'button', className: 'primary', onclick: save }, t('save')),
    ),
  );
  const update = ({ draftText }: FileInfoFragment) => {
    if (editor.value !== stored || typeof draftText !== 'string' || draftText === stored) return;
    editor.value = draftText;
    stored = editor.value;
  };
  return { element, update, flush };
}

function copyButton(text: () => string, report: Services['report']) {
  // There is no clipboard on a page that is served over plain HTTP.
  if (!navigator.clipboard) return undefined;
  const show = (path: string, label: string) => {
    button.replaceChildren(icon(path));
    button.setAttribute('aria-label', label);
  };
  const copied = () => {
    show(ICONS.done, t('copied'));
    setTimeout(() => show(ICONS.copy, t('copy')), 2000);
  };
  const button = iconButton(ICONS.copy, t('copy'), () => navigator.clipboard.writeText(text()).then(copied, report));
  return button;
}

/** A form with one field, which cannot be submitted twice at once. */
function oneField(label: string, input: HTMLInputElement, submit: () => Promise<void>, report: Services['report']) {
  let busy = false;
  const onsubmit = (event: Event) => {
    event.preventDefault();
    if (busy) return;
    busy = true;
    void submit().catch(report).finally(() => (busy = false));
  };
  const row = h('div', { className: 'row' }, input, h('button', { className: 'primary' }, t('send')));
  return h('form', { className: 'card', onsubmit }, h('label', { htmlFor: input.id, dir: 'auto' }, label), row);
}

export function secretCard(id: string, name: string, description: string, services: Services, onProvided: () => void) {
  const input = h('input', { id, type: 'password', required: true, autocomplete: 'off', 'aria-describedby': `${id}-hint` });
  const submit = async () => {
    await services.chat.provideSecret(name, input.value);
    input.value = '';
    onProvided();
    form.replaceWith(note(t('secretSent', name)));
    services.announce(t('secretSent', name));
    services.focusComposer();
  };
  const form = oneField(name, input, submit, services.report);
  form.append(h('p', { id: `${id}-hint`, className: 'muted' }, h('bdi', {}, description), h('br'), t('secretHint')));
  return form;
}

export function note(text: string) {
  return h('p', { className: 'note' }, text);
}

export function sourceList({ sources }: RunInfoFragment) {
  const names = new Set(
    sources.map(({ fileName, heading, page }) => [fileName, heading, page && t('page', page)].filter(Boolean).join(' · ')),
  );
  if (names.size === 0) return undefined;
  const items = [...names].map((name) => h('li', {}, icon(ICONS.file), h('bdi', {}, name)));
  return h('details', { className: 'sources', open: names.size <= 3 }, h('summary', {}, t('sources')), h('ul', {}, ...items));
}

export function feedback(run: RunInfoFragment, text: string, { chat, announce, report }: Services) {
  let rating = run.rating ?? null;
  const input = h('input', { id: `comment-${run.id}`, type: 'text', dir: 'auto', maxLength: 1000, autocomplete: 'off' });
  const comment = async () => {
    await chat.rate(run.id, 'DOWN', input.value.trim() || undefined);
    form.remove();
    buttons.DOWN.focus();
    announce(t('thanks'));
  };
  const form = oneField(t('comment'), input, comment, report);
  const show = () => {
    for (const [value, button] of Object.entries(buttons)) button.setAttribute('aria-pressed', String(value === rating));
  };
  const choose = async (pressed: Rating) => {
    const next = pressed === rating ? null : pressed;
    await chat.rate(run.id, next);
    rating = next;
    show();
    if (rating === 'DOWN') element.append(form);
    else form.remove();
  };
  const buttons = {
    UP: iconButton(ICONS.up, t('helpful'), () => choose('UP').catch(report)),
    DOWN: iconButton(ICONS.down, t('unhelpful'), () => choose('DOWN').catch(report)),
  };
  show();
  const element = h('div', { className: 'feedback' }, h('div', { className: 'row' }, copyButton(() => text, report), buttons.UP, buttons.DOWN));
  return element;
}
