"""The PDF that book/pdf.py prints from the built site."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from bs4 import BeautifulSoup
from pypdf import PdfReader

from book import pdf
from optim_ref.catalogue import papers
from tests.support.browser import SITE_DIRECTORY

pytestmark = pytest.mark.slow


def test_document_has_every_page_with_valid_images_and_links(pages):
    soup = BeautifulSoup(pdf.build_document(), "html.parser")
    ids = {tag["id"] for tag in soup.select("[id]")}
    assert len(soup.select("article")) == len(pages) - len(pdf.SCREEN_ONLY_PAGES)
    assert {link["href"][1:] for link in soup.select("a[href^='#']")} <= ids
    assert all((SITE_DIRECTORY / image["src"]).exists() for image in soup.select("img"))
    assert len(soup.select("optim-figure img")) >= len(papers()) and not soup.select("script")


def test_table_of_contents_has_correct_page_numbers(pages, monkeypatch, tmp_path):
    docnames = [f"notebooks/algorithms/{name}" for name in ("sgd", "lion")]
    monkeypatch.setattr(pdf, "read_table_of_contents", lambda: {"Algorithms": docnames})
    with ThreadPoolExecutor() as executor:  # Playwright allows one instance per thread
        executor.submit(pdf.write_pdf, tmp_path / "book.pdf").result()
    texts = [page.extract_text() for page in PdfReader(tmp_path / "book.pdf").pages]
    for title in ("SGD", "Lion"):
        page_number = int(re.search(rf"{title}\s*(\d+)", texts[0])[1])
        assert texts[page_number - 1].startswith(f"{title}\n")
