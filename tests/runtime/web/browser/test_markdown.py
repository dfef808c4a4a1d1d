"""Documentation in Markdown, as the browser draws it."""

DOC = """Loads the *orders* &amp; more.

    | Shop | Rows |
    |---|--:|
    | `north` | 7 |

    > Ask first.

    3. Fetch
       - <b>twice</b>
    4. [Run](javascript:alert(1)) ![plan](https://example.com/plan.png)
    """

DRAW = """async (text) => {
    const load = (path) => import(new URL(`static/${path}.js`, document.baseURI));
    const [{ markdown }, { render }] = [await load("parts/markdown"), await load("core/dom")];
    render(document.body.appendChild(document.createElement("article")), markdown(text));
}"""


async def test_a_docstring_may_hold_tables_quotes_and_nested_lists(visit):
    await visit.sign_in()
    await visit.page.evaluate(DRAW, DOC)

    async def texts(selector):
        return await visit.page.locator(f"article {selector}").all_text_contents()

    assert await texts(".prose > p") == ["Loads the orders & more."]
    assert await texts("table td") == ["north", "7"]
    assert await texts("td[style*=right]") == ["7"]
    assert await texts("blockquote") == ["Ask first."]
    assert await texts("ol[start='3'] > li > ul > li") == ["<b>twice</b>"]
    assert await texts("a") == ["plan"]
    assert await texts(":is(b, img)") == []
