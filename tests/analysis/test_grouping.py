import pytest

from truespan.analysis.grouping import pattern_of

OPENAI = "Error code: 429 - {'error': {'message': '%s', 'type': 'requests', 'param': None}}"


@pytest.mark.parametrize(
    "reasons",
    [
        ("order A-17 not found", "order B-90210 not found", "order 404 not found", "order #503 not found"),
        ("took 1.5s of 1,000 ms", "took 12s of 500 ms"),
        ("waited 500 ms", "waited 731 ms"),
        ("no run 3f2b8c1e-aaaa-4bbb-8ccc-0123456789ab.", "no run deadbeef."),
        ("call_xYzAbCdEfGhIjKlM failed", "call_9fj3 failed"),
        ("no account for ann@example.com", "no account for bob@example.org"),
        ("bad rows [1, 2, 3]", "bad rows [7]"),
        ("zip code 90210 is unknown", "zip code 10001 is unknown"),
        ("request 1: " + "long text " * 28 + "…", "request 123456: " + "long text " * 27 + "…"),
        ('no answer for "Oslo"', "no answer for 'New York'", "no answer for `Lima`", "no answer for “Pune”"),
        ("can't find 'what's new' in Ann's notes", "can't find 'prices' in Ann's notes"),
        ('no page for "short"', 'no page for "a query so long that it was cu…'),
        ("no results for cheap flights", "no results for how to fix a bike", "no results for 'rain'"),
        ("Search failed for query: red shoes (timeout)", "Search failed for query: blue hats (timeout)"),
        ("caf\u00e9 is closed", "cafe\u0301\xa0is  closed"),
        ("'Oslo'", "'Lima'"),
        ("cannot read /var/data/a.txt: denied", r"cannot read C:\Users\ann\b.doc: denied"),
        ("cannot read docs/guide.md", "cannot read notes.txt", "cannot read src/app/main", "cannot read ~/x"),
        ("403 Client Error for url: https://a.example/x?q=b", "403 Client Error for url: http://c.example"),
        ("HTTP 503 from /orders/404 after 3 tries", "HTTP 503 from /users/me after 12 tries"),
        (OPENAI % 'No quota for "ann" in 20s', OPENAI % 'No quota for "bob" in 7s'),
        ("订单12345不存在", "订单67890不存在", "订单A-7不存在"),
        ("「東京」が見つかりません", "「大阪」が見つかりません"),
        ("找不到'北京'的天气", "找不到'上海'的天气"),
    ],
    ids=lambda reasons: reasons[0][:30],
)
def test_quoted_text_paths_and_ids_vary_within_a_group(reasons):
    assert len(set(map(pattern_of, reasons))) == 1


@pytest.mark.parametrize(
    "reasons",
    [
        ("order 17 not found", "order 17 is locked"),
        ("no column customer_name", "no column shipping_address"),
        ("can't connect, won't retry", "can't parse, won't retry"),
        ("search failed for cats: timeout", "search failed for cats: access denied"),
        ("read/write error", "input/output error"),
        *(
            (form % 404, form % 503, form % 500)
            for form in (
                *("HTTP %d from billing", "HTTP%d", "%d", "billing returned %d.", "upstream failed (%d)"),
                *(
                    "status_code=%d",
                    '{"status": %d}',
                    "Error '%d Oops' for url 'http://a/b'",
                    "服务返回%d错误",
                ),
            )
        ),
        (
            "Command 'make' returned non-zero exit status 1.",
            "Command 'make' returned non-zero exit status 137.",
        ),
        (OPENAI % "Rate limit reached", OPENAI % "You exceeded your quota"),
        ('{"error": "timeout"}', '{"error": "denied"}'),
        ("ValueError('no rows')", "ValueError('no such table')"),
        ("订单12345不存在", "数据库连接在30秒后超时"),
        ("注文123が見つかりません", "30秒でタイムアウトしました"),
        ("无法读取/data/a.txt文件已损坏", "无法读取/data/a.txt权限不足"),
    ],
    ids=lambda reasons: reasons[0][:30],
)
def test_words_status_codes_and_quoted_messages_keep_groups_apart(reasons):
    assert len(set(map(pattern_of, reasons))) == len(reasons)
