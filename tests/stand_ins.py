"""Loopback servers that stand in for the Hugging Face Hub and for Google Cloud Storage.

Each is also the proxy of the programs that use it, and refuses every other host, so a test cannot reach a real service.
"""

import base64
import email
import hashlib
import io
import itertools
import json
import re
import threading
import urllib.parse
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import google_crc32c
import pyarrow as pa
import pyarrow.parquet as pq

PARQUET_COPY = "refs/convert/parquet"


class Request(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self):
        url, stand_in = urllib.parse.urlsplit(self.path), self.server.stand_in
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.route, self.query = url.path, dict(urllib.parse.parse_qsl(url.query, keep_blank_values=True))
        if self.command == "CONNECT" or url.netloc not in ("", stand_in.address):
            stand_in.refused.append(self.path)
            return self.send(403)
        stand_in.requests.append(f"{self.command} {urllib.parse.unquote(url.path)}")
        if not (stand_in.interfere and stand_in.interfere(self)):
            stand_in.answer(self)

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = do_CONNECT = answer

    def send(self, status, content=b"", **headers):
        """Returns True, so that `interfere` can end with it."""
        if not isinstance(content, bytes):
            content, headers = json.dumps(content).encode(), headers | {"Content_Type": "application/json"}
        self.send_response(status)
        for name, value in ({"Content_Length": len(content)} | headers).items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(content * (self.command != "HEAD"))
        return True

    def send_range(self, content, **headers):
        if not (asked := re.fullmatch(r"bytes=(\d*)-(\d*)", self.headers.get("Range", ""))):
            return self.send(200, content, **headers)
        size = len(content)
        start, end = (int(asked[1]), int(asked[2] or size)) if asked[1] else (max(size - int(asked[2]), 0), size)
        if not (part := content[start : end + 1]):
            return self.send(416)
        return self.send(206, part, Content_Range=f"bytes {start}-{start + len(part) - 1}/{size}", **headers)

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, *_):
        """A client may hang up."""


class StandIn:
    """`interfere`, if set, sees each request first, and returns True if it has answered."""

    def __init__(self):
        self.requests, self.refused, self.interfere = [], [], None
        self._server = Server(("127.0.0.1", 0), Request)
        self._server.stand_in = self
        self.address = f"127.0.0.1:{self._server.server_port}"
        self.url = f"http://{self.address}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.interfere = lambda request: setattr(request, "close_connection", True) or True  # On those still open.
        self._server.shutdown()
        self._server.server_close()

    @property
    def as_proxy(self):
        names = {"http_proxy": self.url, "https_proxy": self.url, "all_proxy": "", "no_proxy": "127.0.0.1"}
        return names | {name.upper(): value for name, value in names.items()}


def parquet(rows):
    pq.write_table(pa.Table.from_pylist(rows), file := io.BytesIO())
    return file.getvalue()


class Hub(StandIn):
    def __init__(self):
        super().__init__()
        self.repositories = {}  # By name, then by branch or commit: the commit, and its files.

    def environment(self, home):
        """With empty caches under `home`."""
        return self.as_proxy | {
            "HF_ENDPOINT": self.url, "HF_HOME": str(home / "hf"), "HF_HUB_CACHE": str(home / "hf/hub"),
            "HF_DATASETS_CACHE": str(home / "hf/datasets"), "T0X_CACHE_DIR": str(home / "t0x"), "HF_TOKEN": "",
            "HF_UPDATE_DOWNLOAD_COUNTS": "0", "HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_OFFLINE": "0",
        }  # fmt: skip

    def push(self, name, files, branch="main", commit=None):
        commit = commit or hashlib.sha1(repr((name, files)).encode()).hexdigest()
        self.repositories.setdefault(name, {}).update(dict.fromkeys([branch, commit], (commit, files)))

    def push_tables(self, name, subsets):
        """As `push_to_hub` lays out `{subset: {split: rows}}`."""
        files, configs = {}, []
        for subset, splits in subsets.items():
            files |= {f"{subset}/{split}-00000-of-00001.parquet": parquet(rows) for split, rows in splits.items()}
            paths = [{"split": split, "path": f"{subset}/{split}-*"} for split in splits]
            configs.append({"config_name": subset, "data_files": paths})
        self.push(name, files | {"README.md": f"---\nconfigs: {json.dumps(configs)}\n---\n".encode()})

    def push_script(self, name, files=(), copy=None, commit=None):
        """A loading script, with `files` beside it, or with `{subset: {split: rows}}` in the Hub's Parquet copy."""
        script = {f"{name.partition('/')[2]}.py": b"raise SystemExit", "README.md": b"A dataset."}
        self.push(name, script | dict(files), commit=None if copy else commit)
        if copy:
            files = {f"{x}/{split}/0000.parquet": parquet(rows) for x in copy for split, rows in copy[x].items()}
            self.push(name, files, PARQUET_COPY, commit)

    def answer(self, request):
        pattern = r"(?:/api)?(?:/datasets)?/([^/]+/[^/]+)(?:/(revision|tree|resolve|paths-info)/([^/]+)/?(.*))?"
        found = re.fullmatch(pattern, request.route)
        name, kind, revision, path = (
            (urllib.parse.unquote(part or "") for part in found.groups()) if found else [""] * 4
        )
        if name not in self.repositories:
            return request.send(404, X_Error_Code="RepoNotFound")
        if (revision or "main") not in self.repositories[name]:
            return request.send(404, X_Error_Code="RevisionNotFound")
        commit, files = self.repositories[name][revision or "main"]
        if kind in ("", "revision"):
            return request.send(200, {"id": name, "sha": commit, "siblings": [{"rfilename": x} for x in files]})
        if kind == "resolve" and path in files:
            etag = f'"{hashlib.sha1(files[path]).hexdigest()}"'
            return request.send_range(files[path], X_Repo_Commit=commit, ETag=etag)
        entries = {x.rpartition("/")[0]: {"type": "directory", "size": 0} for x in files if "/" in x}
        entries |= {x: {"type": "file", "size": len(content)} for x, content in files.items()}
        if kind == "paths-info":
            asked = urllib.parse.parse_qs(request.body.decode())["paths"]
        elif kind == "tree" and (not path or (path in entries and path not in files)):
            is_deep = request.query.get("recursive", "").lower() == "true"
            below = [x for x in entries if x.startswith(f"{path}/".lstrip("/"))]
            asked = [x for x in below if is_deep or x.rpartition("/")[0] == path]
        else:
            return request.send(404, X_Error_Code="EntryNotFound", X_Repo_Commit=commit)
        return request.send(200, [{"path": x, "oid": commit, **entries[x]} for x in asked if x in entries])


class Storage(StandIn):
    """The JSON API, as gcsfs, TensorStore and Google's own client use it. No caller has credentials."""

    def __init__(self, writable=(), public=()):
        super().__init__()
        self.writable, self.readable = set(writable), {*writable, *public}
        self.objects = {}  # By bucket and name: the content, and its generation.
        self._uploads, self._numbers, self._lock = {}, itertools.count(1), threading.RLock()

    def environment(self, home):
        """Credentials are looked for only in the empty folder `home`, and at this server, which has none."""
        return self.as_proxy | {
            "STORAGE_EMULATOR_HOST": self.url, "TENSORSTORE_GCS_HTTP_URL": self.url, "CLOUDSDK_CONFIG": str(home),
            "GCE_METADATA_HOST": self.address, "GCE_METADATA_ROOT": self.address, "GCE_METADATA_IP": self.address,
            "NO_GCE_CHECK": "true", "GCSFS_NO_TELEMETRY": "1", "HOME": str(home),
            "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",  # It asks for a bucket's kind over gRPC.
        }  # fmt: skip

    def put(self, bucket, name, content):
        self.objects[bucket, name] = (content, next(self._numbers))

    def put_folder(self, url, folder):
        bucket, _, prefix = url.removeprefix("gs://").partition("/")
        for file in (file for file in folder.rglob("*") if file.is_file()):
            self.put(bucket, f"{prefix}/{file.relative_to(folder)}", file.read_bytes())

    def answer(self, request):
        pattern = r"(?:/upload|/download)?/storage/v1/b/([^/]+)(/o)?/?([^/]*)(?:/\w+To/(?:b/[^/]+/)?o/(.+))?"
        if not (found := re.fullmatch(pattern, request.route)):
            return request.send(404)
        bucket, is_object, name, copy = (urllib.parse.unquote(part or "") for part in found.groups())
        if bucket not in (self.readable if request.command == "GET" and is_object else self.writable):
            return request.send(
                401, {"error": {"code": 401, "message": f"Anonymous caller has no access to {bucket}."}}
            )
        if not is_object:
            return request.send(200, {"kind": "storage#bucket", "name": bucket})
        with self._lock:
            if request.route.startswith("/upload"):
                return self._upload(request, bucket)
            if not name:
                return request.send(200, self._listing(bucket, request.query))
            if (bucket, name) not in self.objects:
                return request.send(404, {"error": {"code": 404, "message": "No such object."}})
            content, generation = self.objects[bucket, name]
            if request.query.get("ifGenerationMatch", str(generation)) != str(generation):
                return request.send(412)
            if request.command == "DELETE":
                del self.objects[bucket, name]
                return request.send(204)
            if copy:
                self.put(bucket, copy, self.objects.pop((bucket, name))[0] if "/moveTo/" in request.route else content)
                return request.send(200, {"done": True, "resource": (about := self._about(bucket, copy))} | about)
            if request.query.get("alt") != "media":
                return request.send(200, self._about(bucket, name))
        if request.query.get("ifGenerationNotMatch") == str(generation):
            return request.send(304)
        return request.send_range(content, x_goog_generation=generation, x_goog_metageneration=1)

    def _upload(self, request, bucket):
        query, content = request.query, request.body
        if "upload_id" in query:
            name, parts = self._uploads[query["upload_id"]]
            parts.append(content)
            content = b"".join(parts)
            if request.headers.get("Content-Range", "").endswith("/*"):
                return request.send(308, Range=f"bytes=0-{len(content) - 1}")
        elif query["uploadType"] == "resumable":
            self._uploads[number := str(next(self._numbers))] = (json.loads(content)["name"], [])
            return request.send(200, Location=f"{self.url}{request.route}?uploadType=resumable&upload_id={number}")
        elif query["uploadType"] == "multipart":
            head = f"Content-Type: {request.headers['Content-Type']}\n\n".encode()
            boundary = email.message_from_bytes(head).get_boundary().encode()
            newline = b"\r\n" if content.lstrip().startswith(b"--" + boundary + b"\r") else b"\n"
            about, content = (x.partition(newline * 2)[2] for x in content.split(newline + b"--" + boundary)[-3:-1])
            name = json.loads(about)["name"]
        else:
            name = query["name"]
        generation = str(self.objects.get((bucket, name), (b"", 0))[1])
        if query.get("ifGenerationMatch", generation) != generation:
            return request.send(412)
        self.put(bucket, name, content)
        return request.send(200, self._about(bucket, name))

    def _listing(self, bucket, query):
        prefix, items, folders = query.get("prefix", ""), [], set()
        start, end = query.get("startOffset", ""), query.get("endOffset", "\U0010ffff")
        for name in sorted(x for own, x in self.objects if own == bucket and x.startswith(prefix) and start <= x < end):
            head, slash, _ = name.removeprefix(prefix).partition("/")
            folders.add(f"{prefix}{head}/") if slash and query.get("delimiter") else items.append(name)
        listed = {"items": [self._about(bucket, name) for name in items], "prefixes": sorted(folders)}
        return {"kind": "storage#objects"} | {key: value for key, value in listed.items() if value}

    def _about(self, bucket, name):
        content, generation = self.objects[bucket, name]
        time = "2026-01-01T00:00:00.000Z"
        hashes = {"md5Hash": hashlib.md5(content).digest(), "crc32c": google_crc32c.Checksum(content).digest()}
        return {
            "kind": "storage#object", "bucket": bucket, "name": name, "size": str(len(content)), "metageneration": "1",
            "generation": str(generation), "timeCreated": time, "updated": time,
        } | {key: base64.b64encode(digest).decode() for key, digest in hashes.items()}  # fmt: skip
