from tests.docs.manual import code_blocks
from tests.support.deployment import Deployment


def test_the_pages_tests_pass_on_its_module_with_no_server(tmp_path):
    project = Deployment(tmp_path, "memory://", tick="60s")
    module, *tests = code_blocks("docs/howto/testing.md")
    project.write("shop", module)
    for number, block in enumerate(tests):
        project.write(f"test_{number}", block)
    ran = project.run("-m", "pytest", "-q", "-p", "no:hypothesispytest")
    assert f"{len(tests)} passed" in ran.stdout, ran.stdout
