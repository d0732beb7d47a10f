import os
import random
import shutil
import subprocess
import sys

import pypdf
import pytest
from pypdf.generic import DictionaryObject, NameObject, StreamObject

from planner_core import Agent, ConfigError, PlanAndExecuteAgent, RAGSettings, ToolCall, ToolContext
from planner_core.testing import ScriptedModel
from planner_core.tools.retrieval import DocumentIndex
from planner_core.tools.retrieval.passages import PASSAGE_CHARS, read_passages
from tests.helpers import assert_replays, call, plan, prompt_of

HANDBOOK = (
    "# Handbook\n\n## Refunds\nMoney is returned within 14 days.\n\n```\n# a comment\n```\n\n"
    "Shipping\n---\nParcels go by rail.\n"
)
PAGE = """<html><head><title>Office</title><style>p { color: unseen }</style></head>
<body><script>const unseen = 1</script>
<h2>Parking &amp; <b>bikes</b></h2>
<p>
  The gar<i>age</i> opens at six.</p>
<table><tr><td>Level</td><td>3</td></tr></table>"""


def write_pdf(path, *pages):
    def entries(**values):
        return DictionaryObject(
            {NameObject(f"/{k}"): NameObject(v) if isinstance(v, str) else v for k, v in values.items()}
        )

    writer = pypdf.PdfWriter()
    for text in pages:
        page, content = writer.add_blank_page(600, 800), StreamObject()
        page[NameObject("/Resources")] = entries(Font=entries(F=entries(Subtype="/Type1", BaseFont="/Helvetica")))
        content.set_data(f"BT /F 12 Tf 14 TL 50 700 Td ({text}) Tj ET".replace("\n", ") Tj T* (").encode())
        page.replace_contents(content)
    writer.write(path)


@pytest.fixture
def folder(tmp_path):
    docs = tmp_path / "docs"
    (docs / "site").mkdir(parents=True)
    (docs / "handbook.md").write_text(HANDBOOK)
    (docs / "notes.TXT").write_text("\n\nThe café serves soup.\n会議室は三階にあります。\n", encoding="utf-16")
    (docs / "site" / "office.html").write_text(PAGE)
    write_pdf(docs / "manual.pdf", "Unpack the kettle.", "Descale it with vinegar monthly.")
    return docs


@pytest.fixture(params=["words", "chroma"])
def settings(request, folder, tmp_path):
    if request.param == "words":
        return RAGSettings(folder, index_path=tmp_path / "cache" / "index.db")
    return RAGSettings(folder, tmp_path / "chroma", embedder=letters, top_k=50)


def letters(texts):
    return [[text.count(letter) + 0.1 for letter in "aeioust"] for text in texts]


def sources(index, query):
    return [hit.source for hit in index.search(query).passages]


@pytest.mark.parametrize(
    ("query", "source", "text"),
    [
        ("How do I get a refund?", "handbook.md, lines 3-8 (Refunds)", "14 days"),
        ("parcel", "handbook.md, lines 10-12 (Shipping)", "by rail"),
        ("CAFE", "notes.TXT, lines 3-4", "soup"),
        ("会議室はどこ", "notes.TXT, lines 3-4", "三階"),
        ("garage", "site/office.html, lines 3-6 (Parking & bikes)", "The garage opens at six.\nLevel | 3"),
        ("descaling", "manual.pdf, page 2", "vinegar"),
    ],
)
def test_each_format_is_cited_by_file_and_place(folder, query, source, text):
    before = sorted(folder.parent.rglob("*"))
    (hit,) = DocumentIndex(RAGSettings(folder)).search(query).passages
    assert hit.source == source and text in hit.text
    assert sorted(folder.parent.rglob("*")) == before


@pytest.mark.parametrize(
    ("text", "queries", "other"),
    [
        ("İstanbul ılık", ["İstanbul", "istanbul", "ILIK"], "stanbul"),
        ("Επιστροφή χρημάτων", ["ΕΠΙΣΤΡΟΦΗ", "χρηματων"], "επι"),
        ("Straße", ["STRASSE"], "stra"),
        ("我们的猫很可爱", ["猫", "爱", "可爱"], "狗很"),
        ("किताब।", ["किताब"], "कुत्ता बोला"),
        ("كَتَبَ", ["كتب"], "ك"),
        ("❤️thanks—all", ["thanks"], "❤️"),
    ],
)
def test_words_are_found_in_any_script(tmp_path, text, queries, other):
    (tmp_path / "a.txt").write_text(text, encoding="utf-8")
    (tmp_path / "b.txt").write_text(other, encoding="utf-8")
    index = DocumentIndex(RAGSettings(tmp_path))
    for query in queries:
        assert sources(index, query) == ["a.txt, line 1"], query


def test_a_query_stays_text(folder):
    index = DocumentIndex(RAGSettings(folder))
    for query in ('"vinegar', "NOT vinegar", "file:vinegar*", "NEAR(vinegar", "vinegar'; --", "vinegar\0\ud800 ^{}"):
        assert sources(index, query) == ["manual.pdf, page 2"]
    assert sources(index, "") == sources(index, "*") == sources(index, "unseen") == []


def test_passages_lose_no_word_and_cite_the_lines_that_hold_them(tmp_path):
    chance, words = random.Random(5), (f"w{n}" for n in range(10**6))
    lines = [" ".join(next(words) for _ in range(chance.choice([0, 0, 3, 20, 400]))) for _ in range(200)]
    (tmp_path / "long.txt").write_text("\n".join(lines))
    passages = read_passages(tmp_path / "long.txt")
    assert [word for passage in passages for word in passage.text.split()] == " ".join(lines).split()
    for place, _, text in passages:
        numbers = place.split()[1].split("-")
        assert len(text) <= PASSAGE_CHARS
        assert text.split()[0] in lines[int(numbers[0]) - 1].split()
        assert text.split()[-1] in lines[int(numbers[-1]) - 1].split()


def test_only_what_changed_is_indexed_again(folder, settings):
    assert len(DocumentIndex(settings).refresh().indexed) == 4
    os.utime(folder / "manual.pdf")
    times = (folder / "handbook.md").stat()
    (folder / "handbook.md").write_text(HANDBOOK.replace("rail", "boat"))
    os.utime(folder / "handbook.md", ns=(times.st_atime_ns, times.st_mtime_ns))
    (folder / "notes.TXT").unlink()
    (folder / "site" / "office.html").write_text("")
    index = DocumentIndex(settings)
    changes = index.refresh()
    assert (changes.indexed, changes.removed) == (["handbook.md"], ["notes.TXT", "site/office.html"])
    assert "no text" in changes.unreadable["site/office.html"]
    (folder / "new.md").write_text("Lunch is at noon.")
    found = str(index.search("parcels soup garage lunch"))
    assert "boat" in found and "noon" in found
    assert not any(gone in found for gone in ("rail", "soup", "garage"))


def test_the_words_of_what_is_gone_leave_the_index_files_which_are_private(folder, settings):
    (folder / "zanzibar.md").write_text("Quokka wombat. " * 500)
    DocumentIndex(settings).refresh()
    place = settings.chroma_db_path or settings.index_path.parent

    def stored():
        return b"".join(path.read_bytes() for path in place.rglob("*") if path.is_file()).lower()

    assert b"quokka" in stored() and b"parcels go by rail" in stored()
    (folder / "zanzibar.md").unlink()
    (folder / "handbook.md").write_text("# Handbook")
    index = DocumentIndex(settings)
    assert "vinegar" in str(index.search("vinegar"))
    assert [word for word in (b"quokka", b"wombat", b"anzibar", b"parcel") if word in stored()] == []
    assert [path.stat().st_mode & 0o777 for path in (place, *place.glob("*.db"))] == [0o700, 0o600]


def test_a_pdf_is_read_in_the_order_of_its_page_even_if_encrypted(tmp_path):
    write_pdf(tmp_path / "a.pdf", ") Tj 300 0 Td (1,250.00) Tj -150 0 Td (GARDENER) Tj -150 0 Td (OKAFOR")
    for name, password in {"open.pdf": "", "locked.pdf": "secret"}.items():
        writer = pypdf.PdfWriter(clone_from=tmp_path / "a.pdf")
        writer.encrypt(password, "owner", algorithm="AES-256")
        writer.write(tmp_path / name)
    found = DocumentIndex(RAGSettings(tmp_path)).search("gardener")
    assert [hit.text for hit in found.passages] == ["OKAFOR GARDENER 1,250.00"] * 2
    assert "password" in found.unreadable["locked.pdf"]


def test_headings_are_those_of_commonmark_and_need_the_extra(tmp_path, monkeypatch):
    (tmp_path / "a.md").write_text("---\ntitle: x\n---\nIntro\n\n    # code\n\n## C# ##\nText\n")
    assert [passage.heading for passage in read_passages(tmp_path / "a.md")] == ["", "C#"]
    monkeypatch.setitem(sys.modules, "markdown_it", None)
    assert [passage[:2] for passage in read_passages(tmp_path / "a.md")] == [("lines 1-9", "")]


@pytest.mark.slow
def test_processes_share_an_index(folder, tmp_path):
    script = (
        "import sys; from planner_core import RAGSettings; from planner_core.tools.retrieval import DocumentIndex;"
        "DocumentIndex(RAGSettings(sys.argv[1], index_path=sys.argv[2])).refresh()"
    )
    others = [subprocess.Popen([sys.executable, "-c", script, folder, tmp_path / "index.db"]) for _ in range(2)]
    assert [other.wait() for other in others] == [0, 0]
    index = DocumentIndex(RAGSettings(folder, index_path=tmp_path / "index.db"))
    assert (index.refresh().indexed, sources(index, "vinegar")) == ([], ["manual.pdf, page 2"])


def test_two_folders_in_one_index_stay_apart(folder, settings):
    DocumentIndex(settings).refresh()
    site = DocumentIndex(RAGSettings(**{**vars(settings), "source_path": folder / "site"}))
    assert "vinegar" not in str(site.search("vinegar"))
    assert DocumentIndex(settings).refresh().indexed == []


def test_unreadable_files_are_named_and_the_rest_is_indexed(folder, tmp_path):
    (folder / "broken.pdf").write_bytes(b"%PDF-1.7 and no more")
    write_pdf(folder / "scan.pdf", "")
    (folder / "binary.txt").write_bytes(bytes(range(256)))
    (folder / "letter.docx").write_bytes(b"PK")
    (folder / "logo.png").write_bytes(b"not a document")
    (folder / ".draft.md").write_text("vinegar")
    (tmp_path / "private.md").write_text("vinegar")
    (folder / "link.md").symlink_to(tmp_path / "private.md")
    (folder / "loop").symlink_to(folder)
    os.mkfifo(folder / "pipe.txt")
    index = DocumentIndex(RAGSettings(folder))
    found = index.search("vinegar")
    assert "OCR" in found.unreadable["scan.pdf"]
    assert sorted(found.unreadable) == ["binary.txt", "broken.pdf", "letter.docx", "link.md", "pipe.txt", "scan.pdf"]
    assert [hit.source for hit in found.passages] == ["manual.pdf, page 2"]
    write_pdf(folder / "broken.pdf", "Mended.")
    assert index.refresh().indexed == ["broken.pdf"]


def test_without_pdfium_the_extra_is_named(folder, monkeypatch):
    monkeypatch.setitem(sys.modules, "pypdfium2", None)
    changes = DocumentIndex(RAGSettings(folder)).refresh()
    assert len(changes.indexed) == 3 and "planner-core[pdf]" in changes.unreadable["manual.pdf"]


def test_an_index_path_that_holds_something_else_is_left_alone(folder):
    with pytest.raises(ConfigError, match="index_path"):
        DocumentIndex(RAGSettings(folder, index_path=folder / "handbook.md")).refresh()
    assert (folder / "handbook.md").read_text() == HANDBOOK


@pytest.mark.download
def test_chroma_finds_by_meaning_with_minilm(folder, tmp_path):
    by_meaning = DocumentIndex(RAGSettings(folder, tmp_path / "chroma", top_k=1))
    for query, file in [("Where can I leave my car?", "site/office.html"), ("reimbursement", "handbook.md, lines 3")]:
        assert sources(DocumentIndex(RAGSettings(folder)), query) == []
        assert sources(by_meaning, query)[0].startswith(file)
    assert by_meaning._index._collection._client.get_settings().anonymized_telemetry is False


def test_another_embedder_starts_the_index_afresh(folder, tmp_path):
    DocumentIndex(RAGSettings(folder, tmp_path / "chroma", embedder=letters)).refresh()
    other = RAGSettings(folder, tmp_path / "chroma", embedder=lambda texts: [v[::-1] for v in letters(texts)])
    assert len(DocumentIndex(other).refresh().indexed) == 4


def test_a_file_that_was_embedded_in_part_is_indexed_again(tmp_path):
    (tmp_path / "long.md").write_text("".join(f"# Part {n}\n" for n in range(40)))

    def failing(texts):
        return 1 / 0 if "Part 39" in texts[-1] else letters(texts)

    with pytest.raises(ZeroDivisionError):
        DocumentIndex(RAGSettings(tmp_path / "long.md", tmp_path / "chroma", embedder=failing)).refresh()
    index = DocumentIndex(RAGSettings(tmp_path / "long.md", tmp_path / "chroma", embedder=letters, top_k=99))
    assert len(sources(index, "part")) == 40


async def test_an_agent_searches_first_and_on_demand_and_replays_without_the_folder(folder):
    model = ScriptedModel([ToolCall("search_documents", {"query": "descale"}), "Monthly [manual.pdf, page 2]."])
    agent = Agent(model=model, rag_settings=RAGSettings(folder), instructions=RAGSettings.DEFAULT_INSTRUCTIONS)
    result = await agent.run("Is there a refund?", "u", thread_id="t")
    assert "14 days" in prompt_of(model.requests[0]) and "vinegar" not in prompt_of(model.requests[0])
    assert model.requests[0].system.count(RAGSettings.DEFAULT_INSTRUCTIONS) == 1
    assert [step.output["passages"][0]["source"][:10] for step in result.steps] == ["handbook.m", "manual.pdf"]
    shutil.rmtree(folder)
    await assert_replays(
        Agent(rag_settings=agent.rag_settings, instructions=agent.instructions, store=agent.store), result, "u"
    )
    with pytest.raises(ConfigError, match="no folder"):
        await agent.run("Again?")


async def test_the_first_search_can_be_left_out(folder):
    agent = Agent(model=ScriptedModel(["Hello."]), rag_settings=RAGSettings(folder, search_first=False))
    assert (await agent.run("refund")).steps == []


async def test_a_planner_can_search_too(folder):
    model = ScriptedModel([plan(call("s1", "search_documents", query="vinegar")), "Monthly."])
    await PlanAndExecuteAgent(model=model, tools=[DocumentIndex(RAGSettings(folder)).as_tool()]).run("Descale?")
    assert "manual.pdf, page 2" in prompt_of(model.requests[1])


@pytest.mark.parametrize(
    "options",
    [{"source_path": None}, {"top_k": 0}, {"embedder": letters}, {"index_path": "a", "chroma_db_path": "b"}],
)
def test_wrong_settings_are_named(options):
    with pytest.raises(ConfigError, match=next(iter(options))):
        RAGSettings(**{"source_path": "docs", **options})


@pytest.mark.parametrize(
    ("html", "heading", "text"),
    [
        ("$19<sup>99</sup>, 10<sup>-4</sup>5, 101<sub>2</sub>, H<sub>2</sub>O", "", "$19^99, 10^-4 5, 101_2, H2O"),
        ("<table><tr><th>A<th>B<th>C<tr><td><td>40<td>4<tr><td><td></table>", "", "A | B | C\n| 40 | 4"),
        ("<table><tr><td><p>a</p></td><td></td><td><p>c</p></td></tr></table>d", "", "a | | c\nd"),
        (
            "<table><tr><td rowspan=3>Lamp<td>S<td>4<tr><td>L<td>6<tr><td>XL<tr><td>Mat</table>",
            "",
            "Lamp | S | 4\nLamp | L | 6\nLamp | XL\nMat",
        ),
        ("<table><tr><td>a<td rowspan=2>b<td rowspan=2>c</tr><tr><td>d</tr></table>", "", "a | b | c\nd | b | c"),
        (
            "<table><tr><td colspan=2 rowspan=2>a<td>1<tr><td>2<tr><td colspan=x>b<td>c</table>",
            "",
            "a | | 1\na | | 2\nb | c",
        ),
        ('<h2>Refunds <a><svg><path d="M0"/></svg></a></h2><p>Five days', "Refunds", "Refunds\nFive days"),
        ("<span>$19</span><span>99</span>, <b>1</b>0 <span>k</span>g", "", "$19 99, 10 kg"),
        ("<p>Desk: <del>$100</del><ins>$80</ins></p>", "", "Desk: [deleted: $100] $80"),
        ("<p hidden>Old price<p>New price", "", "[hidden] Old price\nNew price"),
        ('<table><tr><td>Wrap<td><img alt="no"><td><img alt="yes"></table>', "", "Wrap | no | yes"),
        ("<h2>Late<br>refunds<img></h2>Never", "Late refunds", "Late refunds\nNever"),
        ("<h2>Cover</h2><p><svg><title>icon</title><text>2</text></svg>years", "Cover", "Cover\n2 years"),
    ],
)
def test_a_page_keeps_its_meaning(html, heading, text, tmp_path):
    (tmp_path / "a.html").write_text(html)
    assert read_passages(tmp_path / "a.html") == [("line 1", heading, text)]


@pytest.mark.parametrize(
    ("meta", "encoding", "text"),
    [
        ('charset="iso-8859-15"', "iso-8859-15", "4 €"),
        ('http-equiv="Content-Type" content="text/html; charset=Shift_JIS"', "cp932", "返品①"),
        ("charset=iso-8859-1", "cp1252", "4 €"),
        ("charset=iso-8859-1", "utf-8", "4 €"),
        ("charset=unheard-of", "ascii", "4"),
    ],
)
def test_a_page_is_read_in_its_charset(meta, encoding, text, tmp_path):
    (tmp_path / "a.html").write_text(f"<meta {meta}>\r<p>{text}", encoding)
    assert read_passages(tmp_path / "a.html") == [("line 2", "", text)]


def test_a_page_that_is_not_in_its_charset_is_refused(tmp_path):
    (tmp_path / "a.html").write_bytes(b"<meta charset=euc-jp>\xff")
    with pytest.raises(ConfigError, match="not text in the encoding 'euc_j"):
        read_passages(tmp_path / "a.html")


def test_a_word_that_is_broken_over_two_lines_is_found(tmp_path):
    write_pdf(tmp_path / "a.pdf", "Ask for reim-\nbursement of long-\nterm costs.")
    (tmp_path / "b.txt").write_text("The guar-\nantee is non-trans-\nferable.")
    index = DocumentIndex(RAGSettings(tmp_path))
    for query in ("reimbursement", "long", "term"):
        assert sources(index, query) == ["a.pdf, page 1"]
    assert sources(index, "guarantee") == sources(index, "transferable") == ["b.txt, lines 1-3"]


async def test_an_empty_file_is_called_empty_and_the_turn_is_warned(tmp_path):
    for name, text in {"a.md": "", "b.txt": " \n", "c.html": "<p></p>", "d.pdf": ""}.items():
        (tmp_path / name).write_text(text)
    context = ToolContext(None, "t", None, "key")
    found = await DocumentIndex(RAGSettings(tmp_path)).as_tool().invoke({"query": "any"}, context)
    assert list(found.unreadable.values()) == ["It is empty: it holds no text."] * 4
    assert context.warnings[0] == "'a.md' is left out of the search. It is empty: it holds no text."


def test_an_encoding_serves_the_files_that_are_not_utf8_and_renews_the_index(tmp_path):
    (docs := tmp_path / "docs").mkdir()
    (docs / "old.txt").write_text("Dvořák", "cp1250")
    (docs / "new.txt").write_text("Dvořák", "utf-8")
    with pytest.warns(UserWarning, match="old.txt' is not UTF-8.*encoding="):
        DocumentIndex(RAGSettings(docs, index_path=tmp_path / "index.db")).refresh()
    index = DocumentIndex(RAGSettings(docs, index_path=tmp_path / "index.db", encoding="cp1250"))
    assert [hit.text for hit in index.search("dvorak").passages] == ["Dvořák"] * 2


def test_documents_are_trusted_only_on_the_callers_word(folder):
    usual, own = (DocumentIndex(RAGSettings(folder, **options)).as_tool() for options in ({}, {"trusted": True}))
    assert (usual.read_only, usual.accepts_untrusted, usual.trusted, own.trusted) == (True, True, False, True)
    assert list(usual.parameters["properties"]) == ["query"]


def test_an_index_file_that_was_deleted_is_built_again(folder, tmp_path):
    index = DocumentIndex(RAGSettings(folder, index_path=tmp_path / "index.db"))
    index.refresh()
    (tmp_path / "index.db").unlink()
    (folder / "new.md").write_text("Lunch is at noon.")
    assert len(index.refresh().indexed) == 5 and (tmp_path / "index.db").exists()
