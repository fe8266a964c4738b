import { preview } from './cards';
import { h, icon, iconButton, ICONS } from './dom';
import { t } from './words';

const MOST_FILES = 10;

interface Options {
  text: string;
  allowAttachments: boolean;
  onType: (text: string) => void;
  onSend: (text: string, files: File[]) => void;
  onStop: () => void;
  onProblem: (text: string) => void;
}

/** The box in which a person writes. */
export class Composer {
  readonly element: HTMLFormElement;
  private readonly input: HTMLTextAreaElement;
  private readonly stop: HTMLButtonElement;
  private readonly chips = h('div', { className: 'chips' });
  private readonly files = new Set<File>();

  constructor(private readonly options: Options) {
    this.input = h('textarea', {
      rows: 1,
      value: options.text,
      placeholder: t('placeholder'),
      enterKeyHint: 'send',
      'aria-label': t('message'),
      oninput: () => this.changed(),
      onkeydown: (event) => {
        // Safari ends a composition before its Enter arrives, and marks that only by this key code.
        if (event.key !== 'Enter' || event.shiftKey || event.isComposing || event.keyCode === 229) return;
        event.preventDefault();
        this.element.requestSubmit();
      },
    });
    this.stop = iconButton(ICONS.stop, t('stop'), options.onStop);
    this.stop.hidden = true;
    const send = h('button', { className: 'icon primary', title: t('send'), 'aria-label': t('send') }, icon(ICONS.send));
    const row = h('div', { className: 'row' }, this.input, this.stop, send);
    this.element = h('form', { className: 'composer', onsubmit: (event: Event) => this.submit(event) }, this.chips, row);
    if (options.allowAttachments) row.prepend(...this.acceptFiles());
    requestAnimationFrame(() => this.changed());
  }

  set busy(busy: boolean) {
    if (!busy && document.activeElement === this.stop) this.focus();
    this.stop.hidden = !busy;
  }

  focus() {
    this.input.focus();
  }

  /** Takes back a message that was not sent, before anything that was typed since. */
  restore(text: string, files: File[]) {
    this.input.value = [text, this.input.value].filter(Boolean).join('\n');
    this.add(files);
    this.changed();
  }

  private acceptFiles() {
    const picker = h('input', { type: 'file', multiple: true, hidden: true });
    picker.onchange = () => {
      this.add(picker.files ?? []);
      picker.value = '';
    };
    const take = (event: Event, data: DataTransfer | null) => {
      if (!data?.files.length) return;
      event.preventDefault();
      this.add(data.files);
    };
    // Text that is copied from an office program comes with a picture of itself.
    this.input.onpaste = (event) => event.clipboardData?.types.includes('text/plain') || take(event, event.clipboardData);
    document.ondrop = (event) => take(event, event.dataTransfer);
    document.ondragover = (event) => {
      if (event.dataTransfer?.types.includes('Files')) event.preventDefault();
    };
    return [picker, iconButton(ICONS.attach, t('attach'), () => picker.click())];
  }

  private add(files: Iterable<File>) {
    for (const file of files) {
      if (this.files.size === MOST_FILES) return this.options.onProblem(t('tooManyFiles', MOST_FILES));
      this.files.add(file);
      const remove = iconButton(ICONS.close, t('remove', file.name), () => {
        this.files.delete(file);
        chip.remove();
        this.focus();
      });
      const image = preview(file.name, file.size, async () => file);
      if (image) image.alt = '';
      const chip = h('div', { className: 'chip' }, image ?? icon(ICONS.file), h('bdi', { className: 'name' }, file.name), remove);
      this.chips.append(chip);
    }
  }

  private changed() {
    const { input } = this;
    input.dir = input.value ? 'auto' : document.dir;
    input.style.height = 'auto';
    if (input.value) input.style.height = `${input.scrollHeight}px`;
    this.options.onType(input.value);
  }

  private submit(event: Event) {
    event.preventDefault();
    const files = [...this.files];
    // A message needs some text.
    const text = this.input.value.trim() || files.map(({ name }) => name).join(', ');
    this.focus();
    if (!text) return;
    this.input.value = '';
    this.files.clear();
    this.chips.replaceChildren();
    this.changed();
    this.options.onSend(text, files);
  }
}
