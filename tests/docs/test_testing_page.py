import re

from tests.support.deployment import CHECKOUT, Deployment


def code_blocks(page):
    return re.findall(r"```python\n(.*?)```", (CHECKOUT / page).read_text(), re.DOTALL)


def test_the_pages_tests_pass_on_the_readmes_module_with_no_server(tmp_path):
    project = Deployment(tmp_path, "memory://", tick="60s")
    project.write("shop", code_blocks("README.md")[0])
    for number, block in enumerate(code_blocks("docs/testing.md")):
        project.write(f"test_{number}", block)
    ran = project.run("-m", "pytest", "-q", "-p", "no:hypothesispytest")
    assert "2 passed" in ran.stdout, ran.stdout
