"""Parting a URL into what may be shown, and the login and query that may be secret."""

import re
from collections.abc import Callable
from typing import NamedTuple

from dasksr.core.errors import InputError

_WEB = ("http", "https")
_TAKE_LOGINS = (*_WEB, "ftp", "sftp", "ssh", "smb")
#: fsspec chains file systems with "::", as in zip://a.tif::simplecache::https://host/a.zip.
#: Only the last link has a server, and "::" may occur in its password or query.
_URL = re.compile(
    rf"""(?P<chain> (?: (?!(?:{"|".join(_TAKE_LOGINS)})://) \w+ (?: :// (?:(?!::).)* )? :: )* )
    (?P<scheme> \w{{2,}} ) :// (?P<authority> [^/?\#]* ) (?P<path> [^?\#]* ) (?P<query> .* )""",
    re.VERBOSE | re.DOTALL | re.IGNORECASE,
)
_MEMBER = re.compile("://(.*?)::")
_HOST = re.compile(r"(\[[\w:.%]+\]|[\w.-]+)(:\d*)?")
_PLAINLY_A_HOST = re.compile(r"(localhost|\d+(\.\d+){3}|\[.*\])(:\d+)?")
#: What may follow "?" in an object's name: more of the name, up to a suffix, or a version.
_REST_OF_A_NAME = re.compile(r"[^=]*\.\w{2,4}(/[^=]*)?|(versionId|generation)=[^&]*")


def is_url(text: str) -> bool:
    return bool(_URL.match(text))


class UrlParts(NamedTuple):
    chain: str
    scheme: str
    login: str
    host: str
    path: str
    #: With its "?", and any fragment.
    query: str

    @classmethod
    def of(cls, text: str, is_typed: bool = False) -> UrlParts:
        """``is_typed`` marks a user's text, which is checked for secrets. Listed names are not."""
        found = _URL.fullmatch(text)
        assert found, "not a URL"
        chain, scheme, authority, path, query = found.groups()
        scheme, (login, _, host) = scheme.lower(), authority.rpartition("@")
        if is_typed:
            _check_typed(scheme, authority, path, query)
        if scheme in _WEB:
            return cls(chain, scheme, login, host, path, query)
        if scheme not in _TAKE_LOGINS:  # Azure writes container@account.
            login, host = "", authority
        return cls(chain, scheme, login, host, path + query, "")

    @property
    def is_web(self) -> bool:
        return self.scheme in _WEB

    @property
    def is_web_page(self) -> bool:
        """And not a member of an archive on the web."""
        return self.is_web and not _MEMBER.search(self.chain)

    @property
    def public(self) -> str:
        return f"{self.chain}{self.scheme}://{self.host}{self.path}"

    @property
    def innermost_path(self) -> str:
        """In a chain, that of the archive's member."""
        member = re.search("://(.+?)::", self.chain)
        return member[1] if member else f"{self.host}{self.path}".partition("?versionId=")[0]

    def joined(self, name: str) -> str:
        """The whole URL of ``name`` in this folder."""
        if self.is_web_page:
            name = name.replace("?", "%3F").replace("#", "%23").replace("@", "%40")
        return self._moved(lambda path: f"{path.rstrip('/')}/{name}")

    @property
    def trimmed(self) -> str:
        return self._moved(lambda path: path.rstrip("/"))

    @property
    def parent(self) -> str:
        return self._moved(lambda path: path.rstrip("/").rpartition("/")[0])

    def _moved(self, move: Callable[[str], str]) -> str:
        """The whole URL, with another innermost path."""
        chain, path = self.chain, self.path
        if member := _MEMBER.search(chain):
            chain = chain[: member.start(1)] + move(member[1]).lstrip("/") + chain[member.end(1) :]
        else:
            path = move(path)
        login = f"{self.login}@" if self.login else ""
        return f"{chain}{self.scheme}://{login}{self.host}{path}{self.query}"

    def __repr__(self) -> str:
        return self.public


def _check_typed(scheme: str, authority: str, path: str, query: str) -> None:
    """Refuse what cannot be parted from its secrets."""
    host = authority.rpartition("@")[2]
    if scheme in _TAKE_LOGINS and _may_cut_a_password(authority, host, path or query):
        raise InputError(
            f"{scheme}://...: cannot tell where the host's name is; in a password or a path, "
            "write @ as %40, and in a password / ? # as %2F %3F %23"
        )
    _, mark, rest = query.partition("?")
    has_query = mark and not _REST_OF_A_NAME.fullmatch(rest)
    has_password = re.match(r"[^/]*:.*@", authority + path + query, re.DOTALL)
    if scheme not in _WEB and (has_query or (has_password and scheme not in _TAKE_LOGINS)):
        raise InputError(
            f"{scheme}://...: give credentials in the environment or the service's "
            "configuration files, not in the URL"
        )


def _may_cut_a_password(authority: str, host: str, after: str) -> bool:
    """A bare / ? or # in a password ends the authority early, and the real host comes later."""
    if not _HOST.fullmatch(host):
        return True
    may_be_a_login = re.search("[:@]", authority) and not _PLAINLY_A_HOST.fullmatch(host)
    return bool(may_be_a_login and re.search(r"@[\w.:\[\]-]+/", after))
