"""What a browser is given of plotly.js."""

from plotly.offline import get_plotlyjs

from tests.viewer.driving import client_of, embedded_in


def test_the_server_and_a_report_give_plotly_js_whole_with_its_licences(link, report, full_store):
    whole = b"//# allFunctionsCalledOnLoad\n" + get_plotlyjs().encode()
    with client_of(link) as client:
        assert client.get("/plotly.js").content == whole
    assert embedded_in(full_store.with_name("report.html"), "library") == whole
