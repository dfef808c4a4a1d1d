"""An adopted run that has to wait for its turn."""


async def test_a_queued_run_goes_on_though_its_dag_is_paused_again_before_its_turn(team):
    team.write("""
        with DAG("one", schedule=None, max_active_runs=1):
            BashOperator(task_id="work", bash_command="true", pool="shut")
    """)
    team.airflow.dag("one", paused=True)
    team.airflow.run("one", 3, "queued", kind="manual")
    team.airflow.db.execute("UPDATE dag_run SET start_date = NULL")
    await team.adopt()
    async with team.serving() as runtime:
        [adopted] = await runtime.list_runs("one")
        await runtime.trigger("one")
        await runtime.unpause("one")
        await runtime.pause("one")
        await runtime.set_pool("shut", 1)
        await (await runtime.get_run("one", adopted.run_id)).result(60)
