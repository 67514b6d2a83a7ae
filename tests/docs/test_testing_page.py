from tests.docs.manual import code_blocks
from tests.support.deployment import Deployment


def test_the_pages_tests_pass_on_the_readmes_module_with_no_server(tmp_path):
    project = Deployment(tmp_path, "memory://", tick="60s")
    project.write("shop", code_blocks("README.md")[0])
    blocks = code_blocks("docs/testing.md")
    for number, block in enumerate(blocks):
        project.write(f"test_{number}", block)
    ran = project.run("-m", "pytest", "-q", "-p", "no:hypothesispytest")
    assert f"{len(blocks)} passed" in ran.stdout, ran.stdout
