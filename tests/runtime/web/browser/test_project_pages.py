"""The pages for someone whose roles are by project."""

from playwright.async_api import expect

from runtime.sdk import DAG, EmptyOperator
from tests.runtime.web.support import connect


async def sign_in_to_sales(visit, role, address):
    token = await visit.rt.create_token("sam", role, projects=["sales"])
    await visit.page.goto(f"{visit.url}/{address}#token={token}")
    await visit.sees(f"{role.title()} in sales", "aside")


def button(visit, name):
    return visit.page.get_by_role("button", name=name, exact=True)


async def test_the_pages_offer_what_the_role_on_each_dag_allows(visit):
    with DAG("fresh", project="sales") as fresh:
        EmptyOperator(task_id="a")
    await visit.rt.deploy(lending(sales="viewer"))
    await sign_in_to_sales(visit, "operator", "dags")
    await expect(button(visit, "Trigger orders")).to_be_visible()
    await expect(visit.page.locator("main tbody tr")).to_have_count(2)
    await expect(button(visit, "Trigger lent")).to_have_count(0)
    await expect(visit.page.get_by_role("link", name="Tokens")).to_have_count(0)

    await visit.rt.deploy(fresh)
    await expect(button(visit, "Trigger fresh")).to_be_visible()
    await visit.follow("lent")
    await visit.sees("No runs")
    await expect(button(visit, "Trigger")).to_have_count(0)
    await visit.page.goto(f"{visit.url}/dags/fresh")
    await visit.press("Trigger")
    await visit.confirm("Trigger")
    assert len(await visit.rt.list_runs("fresh")) == 1

    await visit.page.goto(f"{visit.url}/lineage?target=orders&level=tasks")
    await expect(visit.page.get_by_text("A DAG hidden from you")).to_be_in_viewport(ratio=1)
    await visit.sees("It also affects 1 hidden DAG")
    await expect(visit.page.locator("main")).not_to_contain_text("report")


def lending(**access):
    with DAG("lent", project="hr", access_control=access) as lent:
        EmptyOperator(task_id="a")
    return lent


async def test_an_open_page_follows_what_a_dag_grants(visit):
    await visit.rt.deploy(lending(sales="viewer"))
    await sign_in_to_sales(visit, "operator", "dags/lent")
    await visit.sees("No runs")
    for role, buttons in ("operator", 1), ("viewer", 0), ("operator", 1):
        await visit.rt.deploy(lending(sales=role))
        await expect(button(visit, "Trigger")).to_have_count(buttons)
    await visit.rt.deploy(lending())
    await visit.sees("There is no DAG 'lent'")
    await visit.page.goto("about:blank")
    visit.forgive(404)


async def test_a_projects_operator_manages_the_schedules_of_its_dags(visit):
    await visit.rt.deploy(lending(sales="viewer"))
    for dag_id in ("orders", "lent"):
        await visit.rt.set_schedule(f"of {dag_id}", dag_id, "0 0 29 2 *")
    await sign_in_to_sales(visit, "operator", "schedules")
    await expect(button(visit, "Add schedule")).to_be_visible()
    await visit.press("Delete of orders")
    await visit.confirm("Delete")
    await visit.sees("of lent")
    await expect(button(visit, "Edit of lent")).to_have_count(0)
    assert len(await visit.rt.list_schedules()) == 1


async def test_a_projects_admin_creates_and_revokes_a_token(visit):
    await sign_in_to_sales(visit, "admin", "tokens")
    await visit.press("Create token")
    await visit.page.get_by_label("Name").fill("ci")
    await visit.press("Create", "dialog")
    token = await visit.page.get_by_label("Token", exact=True).input_value()
    await visit.confirm("Done")
    # Behind the proxy, the certificate is one that the test has made.
    async with connect(f"{visit.url}/api/v1", token, verify=False) as http:
        assert (await http.get("/me")).json()["projects"] == {"sales": "viewer"}
        await visit.press("Revoke ci")
        await visit.confirm("Revoke")
        assert (await http.get("/me")).status_code == 401
