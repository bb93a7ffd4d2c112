from tests.support.agent_environment import FIX, create_failure_event


def test_hook_records_and_reports_an_invalid_config_once_per_session(agent_environment):
    agent_environment.record_fix()
    (agent_environment.ledger.path.parent / "config.toml").write_text("[aliases.providers]\nzhipu = glm\n")

    message = agent_environment.run_hook(create_failure_event())

    assert FIX in message
    assert "line 2: Invalid value" in message
    assert agent_environment.ledger.query().total == 2
    assert not agent_environment.run_hook(create_failure_event())
