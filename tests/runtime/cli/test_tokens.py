"""`runtime tokens`."""


def test_tokens_are_made_listed_and_revoked(cli):
    secret = cli("tokens", "create", "deploys", "--role", "operator", "--days", "90").out
    assert secret.startswith("rt_") and secret.count("\n") == 1
    cli("tokens", "create", "prometheus")
    listing = cli("tokens", "list", "--json")
    assert [(each["name"], each["role"], bool(each["expires_at"])) for each in listing.json] == [
        ("deploys", "operator", True),
        ("prometheus", "viewer", False),
    ]
    assert secret.strip() not in listing.out
    assert "already" in cli("tokens", "create", "deploys", code=2).err
    assert "days is 0" in cli("tokens", "create", "never", "--days", "0", code=2).err
    assert "Did you mean 'deploys'?" in cli("tokens", "revoke", "deploy", code=2).err
    cli("tokens", "revoke", "deploys")
    assert [each["name"] for each in cli("tokens", "list", "--json").json] == ["prometheus"]


def test_a_link_points_where_the_settings_say(cli, write):
    cli("tokens", "create", "first")
    write("runtime.toml", 'host = "0.0.0.0"\nport = 9000\n')
    assert cli("tokens", "link").out.startswith("http://127.0.0.1:9000/#token=rt_")
    given = cli("tokens", "link", "--url", "https://example.com/flows/")
    assert given.out.startswith("https://example.com/flows/#token=rt_")
    assert "#token=" in cli("tokens", "link", "--url", "HTTPS://example.com").out
    assert "http://" in cli("tokens", "link", "--url", "example.com", code=2).err
