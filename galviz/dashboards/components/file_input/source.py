"""The file that a lab has selected, its reader options, and the roles of uploads."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import param

from galviz.core.errors import InputError
from galviz.dashboards.components.file_input.files import WorkspaceFiles
from galviz.dashboards.components.task import run_in_background
from galviz.io.input_files import wrap_read_errors
from galviz.io.workspace import Workspace

type DetectedColumns = tuple[list[str], dict[str, str]]
"""A file's column names, and the column that is detected for each column option."""

MAIN_FILE = "file"
"""The role of the main file. A side table's role is its option's name; "" is no role."""
OPTIONS_LABEL = "Columns, units and side tables"
"""The label of the button that displays the form of reader options."""
_SINGLE_FILE_SUFFIXES = (".csv", ".tsv", ".txt", ".ecsv", ".fits", ".parquet", ".xlsx", ".nc")
_CONSISTENT_TREES_PREFIXES = {"tree", "locations", "forests"}


@dataclass(frozen=True)
class InputKind:
    """The functions and options that open one type of input."""

    label: str
    open_input: Callable[..., Any]
    """Returns an object with ``name``, ``opened`` and ``fingerprint``."""
    options_type: Any
    """The ``Settings`` class of the keywords of ``open_input``, which lists its ``side_tables``."""
    create_default: Callable[..., Any]
    detect_columns: Callable[[Path], DetectedColumns]
    detect_role: Callable[[Path], str]
    has_file_sets: bool = False
    """Whether one input may consist of several files."""
    open_sample: Callable[..., Any] | None = None
    """Replaces ``open_input``. It samples a large input, and records how in ``opened``."""


def open_workspace_file(
    workspace: Workspace, kind: InputKind, file: str, options: dict[str, Any]
) -> object:
    """Open a file of the workspace. Sessions that open the same version share one object."""
    names = [file, *(options[name] for name in kind.options_type.side_tables if name in options)]
    versions = tuple(map(workspace.get_cache_key, names))
    return _open_cached(str(workspace.root), kind, file, json.dumps(options), versions)


@lru_cache(4)
def _open_cached(
    root: str, kind: InputKind, file: str, options_json: str, _versions: object
) -> object:
    workspace, options = Workspace(root), json.loads(options_json)
    side_table_paths = {}
    for name in options.keys() & kind.options_type.side_tables:
        with workspace.open_sandboxed(options[name]) as path:
            side_table_paths[name] = path
    with workspace.open_sandboxed(file) as path:
        data = (kind.open_sample or kind.open_input)(path, **options | side_table_paths)
    # Runs record paths relative to the workspace, which stay valid when it is moved.
    data.opened = {**(data.opened if kind.open_sample else {}), "source": file, **options}
    data.fingerprint  # noqa: B018  (cached here, outside the event loop)
    return data


def _format_blocking_reason(
    file: str, is_opening: bool, error: InputError | None, is_editing: bool
) -> str:
    status = "is still opening" if is_opening else "did not open"
    # Only the form of reader options displays `error`.
    remedy = (
        f" For the cause, press '{OPTIONS_LABEL}'." if error and file and not is_editing else ""
    )
    return f"{file or 'The input'} {status}.{remedy}" if is_opening or error else ""


class InputSource(param.Parameterized):
    """A file and its reader options. Each change reopens it and calls ``on_opened``."""

    file = param.String(doc="Relative to the workspace. Empty selects `default_input`.")
    default_input_label = param.String(doc="The label of `default_input` in the file selector.")
    is_opening = param.Boolean()
    error: param.Parameter[InputError | None] = param.Parameter(None)
    is_editing = param.Boolean(doc="Whether the page displays the form of reader options.")
    uploads = param.List([], item_type=str, doc="This session's uploads, oldest first.")

    def __init__(
        self,
        files: WorkspaceFiles,
        kind: InputKind,
        default_input: Any,
        on_opened: Callable[[Any], None],
    ) -> None:
        super().__init__()
        self.files, self.kind, self._on_opened = files, kind, on_opened
        self.options = kind.options_type()
        self._request_id = 0
        self._file_being_read = self._last_side_table_role = ""
        self._ignore_option_events = False
        self.is_restored = False
        """Whether the selection comes with settings of its own, as from a link, not from a user."""
        self._detected_roles: dict[str, str] = {}
        self._latest_input: Any = None
        self.options.param.watch(self._on_options_changed, self.options.get_setting_names())
        self.set_default_input(default_input)

    @property
    def blocking_reason(self) -> Callable[..., str]:
        """A reactive reference to why the selected input is unusable, or to an empty string."""
        return param.bind(
            _format_blocking_reason,
            self.param.file,
            self.param.is_opening,
            self.param.error,
            self.param.is_editing,
        )

    @property
    def side_table_parameters(self) -> list[param.Parameter[str]]:
        return [self.options.param[role] for role in self.options.side_tables]

    def get_side_tables(self) -> dict[str, str]:
        """Return the selected side tables by role."""
        options = self.options
        return {role: file for role in options.side_tables if (file := getattr(options, role))}

    def set_default_input(self, data: Any) -> None:
        """Deselect the file, and use ``data``, which was set from Python."""
        if data is not None and data is not self._latest_input:
            self.default_input = self._latest_input = data
            self._request_id += 1  # discards the result of a pending read
            self._set_selection("")
            is_ambiguous = data.name in self.files.names
            self.default_input_label = f"{data.name} (from Python)" if is_ambiguous else data.name
            self.param.update(is_opening=False, error=None)

    def select_file(self, file: str) -> None:
        """Open ``file`` with the options that the workspace has stored for it."""
        options = self.kind.options_type()
        with suppress(InputError):  # the stored options may be invalid in this version
            options.configure(**self.files.workspace.load_options(self.kind.label, file))
        self._open_selection(file, options.get_changed_settings(), is_restored=False)

    def open_file(self, file: str, **options: Any) -> None:
        """Open ``file`` with exactly these options, which the workspace does not store."""
        self._open_selection(file, options, is_restored=True)

    def _open_selection(self, file: str, options: dict[str, Any], is_restored: bool) -> None:
        self.is_restored = is_restored
        side_tables = (options.get(role, "") for role in self.options.side_tables)
        self.files.include_names([file, *side_tables])
        self._set_selection(file, **options)
        self._start_reading()

    def save_upload(self, filename: str, content: bytes | bytearray) -> str:
        """Save an upload, detect its role, and return its name in the workspace."""
        upload = self.files.uploads.save_file(filename, content)
        with (
            suppress(InputError),
            self.files.workspace.open_sandboxed(upload) as path,
            wrap_read_errors(path),
        ):
            self._detected_roles[upload] = self.kind.detect_role(path)
        return upload

    def assign_uploads(self, uploads: list[str]) -> None:
        """Give each of a batch of saved uploads its most likely role."""
        self.files.refresh()
        roles = {}
        if self.error and (role := self._detected_roles.get(self.file, "")) not in ("", MAIN_FILE):
            # Side tables were uploaded before their main file, and the first was opened as one.
            roles = {self.file: role} | {f: r for r, f in self.get_side_tables().items()}
        for upload in uploads:
            if not self.is_in_file_set(upload):
                roles[upload] = self._detected_roles.get(upload, "")
                if roles[upload] == MAIN_FILE:
                    self._assign_upload(upload, MAIN_FILE)
        for upload, role in roles.items():
            is_unused = not role and MAIN_FILE in roles.values()
            is_main_input = role == MAIN_FILE or upload == self.file or self.is_in_file_set(upload)
            if not (is_unused or is_main_input):
                self._assign_upload(upload, role)
        if any(map(self.is_in_file_set, uploads)):
            self.is_editing = False  # the new files may resolve the error that opened the form
            self._start_reading()
        self.uploads = [*self.uploads, *uploads]

    def is_in_file_set(self, file: str) -> bool:
        """Return whether ``file`` is another part of the selected multi-file input."""
        paths = Path(file), Path(self.file)
        prefixes = {re.split("[^a-z]", path.name.lower())[0] for path in paths}
        return (
            self.kind.has_file_sets
            and file != self.file != ""
            and paths[0].parent == paths[1].parent
            and not any(path.suffix.lower() in _SINGLE_FILE_SUFFIXES for path in paths)
            and (len(prefixes) == 1 or prefixes <= _CONSISTENT_TREES_PREFIXES)
        )

    def get_role(self, file: str) -> str:
        """Return ``MAIN_FILE``, the option that names the side table ``file``, or ``""``."""
        roles = (role for role, table in self.get_side_tables().items() if table == file)
        return MAIN_FILE if file == self.file else next(roles, "")

    def set_role(self, file: str, role: str) -> None:
        """Give ``file`` the role ``role``, and remove it from its previous one."""
        previous_role = self.get_role(file)
        if role == MAIN_FILE:
            self.select_file(file)
        elif previous_role == MAIN_FILE:
            self.select_file(next((other for other in reversed(self.uploads) if other != file), ""))
            if role and self.file:
                self.options.configure(**{role: file})
        else:
            changes = {previous_role: "", role: file}
            self.options.configure(**{name: value for name, value in changes.items() if name})

    def _assign_upload(self, upload: str, role: str) -> None:
        """Assign one upload. It replaces a file of the same name, or one that caused the error."""
        side_tables, filename = self.get_side_tables(), Path(upload).name
        roles_by_filename = {Path(file).name: name for name, file in side_tables.items()}
        if filename in roles_by_filename:
            self.set_role(upload, roles_by_filename[filename])
        elif filename == Path(self.file).name:
            self._open_selection(upload, self.options.get_changed_settings(), is_restored=False)
        elif role == MAIN_FILE or (role and self.file):
            self.set_role(upload, role)
        elif self.error and self._last_side_table_role in side_tables:
            self.set_role(upload, self._last_side_table_role)
        elif self.error or not self.file:
            self.select_file(upload)

    def _set_selection(self, file: str, **options: Any) -> None:
        """Set the file and its options without opening it."""
        self._ignore_option_events = True
        self.options.configure(**self.kind.options_type(**options).settings())
        self.param.update(file=file, is_editing=False)
        self._last_side_table_role = next(iter(self.get_side_tables()), "")
        self._ignore_option_events = False

    def _on_options_changed(self, *events: param.parameterized.Event) -> None:
        if not self._ignore_option_events:
            roles = (event.name for event in events if event.name in self.get_side_tables())
            self._last_side_table_role = next(roles, self._last_side_table_role)
            self.is_restored = False
            self._start_reading()

    def _store_options(self) -> None:
        """Store options that have opened the file. Every visitor who selects it then gets them."""
        workspace, options = self.files.workspace, self.options.get_changed_settings()
        if options != workspace.load_options(self.kind.label, self.file):
            with suppress(InputError):  # a read-only workspace is still usable
                workspace.save_options(self.kind.label, self.file, options)

    def _start_reading(self) -> None:
        self._request_id += 1
        options = self.options.get_changed_settings()
        if not self.file:
            error = InputError(f"These options apply to a file, not to {self.default_input.name}.")
            self._set_result(self.default_input, error if options else None)
            return
        self.param.update(is_opening=True, error=None)
        if self._file_being_read != self.file:  # otherwise _finish_reading starts the next read
            self._file_being_read = self.file
            finish = partial(self._finish_reading, self._request_id, self.file)
            read = partial(open_workspace_file, self.files.workspace, self.kind, self.file, options)
            run_in_background(read, finish, partial(finish, None))

    def _finish_reading(
        self, request_id: int, file: str, data: object, error: InputError | None = None
    ) -> None:
        if file == self._file_being_read:
            self._file_being_read = ""
            if request_id == self._request_id:
                if not (error or self.is_restored):
                    self._store_options()
                self._set_result(data, error)
            elif file == self.file:
                self._start_reading()

    def _set_result(self, data: object, error: InputError | None) -> None:
        self.param.update(is_opening=False, error=error, is_editing=self.is_editing or bool(error))
        if data is not None:
            self._latest_input = data
            self._on_opened(data)
