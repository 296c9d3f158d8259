"""A widget that uploads a batch of files in chunks that fit a WebSocket message.

Panel's FileInput sends everything in one message. Its FileDropper takes a second or two for each
file and does not signal the end of a batch, so a file set would be opened while incomplete.
"""

from base64 import b64decode
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

import param
from panel.reactive import ReactiveHTML

from galviz.core.errors import InputError
from galviz.dashboards.components import styles
from galviz.dashboards.components.forms import ErrorReporter
from galviz.dashboards.components.task import run_in_background
from galviz.io.workspace import check_upload

_UPLOAD_SCRIPT = """
const files = [...picker.files], CHUNK_BYTES = 2e6  // a message holds less than twice this
const totalBytes = files.reduce((sum, file) => sum + file.size, 0) || 1
const encodeBase64 = (blob) => new Promise((resolve, reject) => Object.assign(new FileReader(), {
    onload() { resolve(this.result.split(",")[1] ?? "") }, onerror: reject}).readAsDataURL(blob))
let parts = [], pendingBytes = 0, sentBytes = 0, first = true
const sendChunk = async (last) => {
    const acknowledgment = new Promise((resolve) => state.onAcknowledged = resolve)
    data.chunk = {number: data.acknowledged + 1, parts, first, last}
    await acknowledgment
    sentBytes += pendingBytes, parts = [], pendingBytes = 0, first = false
    caption.textContent = `Uploading: ${Math.round(100 * sentBytes / totalBytes)}%`
    return !data.failed
}
const sendFiles = async () => {
    for (const file of files) {
        for (let offset = 0; offset == 0 || offset < file.size; offset += CHUNK_BYTES) {
            const blob = file.slice(offset, offset + CHUNK_BYTES)
            parts.push({name: file.name, size: file.size, text: await encodeBase64(blob)})
            pendingBytes += blob.size
            if (pendingBytes >= CHUNK_BYTES && !await sendChunk(false)) return
        }
    }
    await sendChunk(true)
}
picker.disabled = true
caption.textContent = "Uploading…"
sendFiles()
    .then(() => "Upload files, or drop them here", () => "A file could not be read. Try again.")
    .then((text) => { caption.textContent = text, picker.disabled = false, picker.value = "" })
"""


class Uploader(ReactiveHTML):
    """The browser sends each chunk after the previous one is acknowledged.

    ``save_file(filename, content)`` runs in a thread and returns the stored name. ``on_batch``
    receives the stored names of a complete batch.
    """

    chunk: param.Dict[dict[str, Any]] = param.Dict({}, doc="The next parts of files, in order.")
    acknowledged = param.Integer(0, doc="The number of the last chunk that was processed.")
    failed = param.Boolean(doc="Whether the batch has failed.")

    _template = """<label id="box" class="uploader">
        <span id="caption">Upload files, or drop them here</span>
        <input id="picker" type="file" multiple onchange="${script('upload')}"></input></label>"""
    _scripts: ClassVar = {"upload": _UPLOAD_SCRIPT, "acknowledged": "state.onAcknowledged?.()"}

    def __init__(
        self,
        save_file: Callable[[str, bytearray], str],
        on_batch: Callable[[list[str]], None],
        report_error: ErrorReporter,
    ) -> None:
        super().__init__(
            height=38, margin=(3, 10), stylesheets=[styles.CSS], **styles.STRETCH_WIDTH
        )
        self._save_file, self._on_batch, self._report_error = save_file, on_batch, report_error
        self._buffer, self._saved_names = bytearray(), list[str]()

    @param.depends("chunk", watch=True)
    def _receive_chunk(self) -> None:
        if chunk := self.chunk:
            if chunk["first"]:
                self._buffer, self._saved_names = bytearray(), []
                self._report_error(None)
            acknowledge = partial(self._acknowledge_chunk, chunk["number"], chunk["last"])
            append_parts = partial(self._append_parts, chunk["parts"])
            run_in_background(append_parts, acknowledge, acknowledge)

    def _append_parts(self, parts: list[dict[str, Any]]) -> None:
        for part in parts:
            check_upload(part["name"], part["size"])
            self._buffer += b64decode(part["text"])
            if len(self._buffer) >= part["size"]:
                content, self._buffer = self._buffer, bytearray()
                self._saved_names.append(self._save_file(part["name"], content))

    def _acknowledge_chunk(self, number: int, is_last: bool, error: InputError | None) -> None:
        self.param.update(chunk={}, failed=bool(error), acknowledged=number)
        if error:
            self._report_error(error)
        elif is_last:
            self._on_batch(sorted(self._saved_names))
