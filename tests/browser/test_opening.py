import pytest
from playwright.sync_api import expect


def test_columns_are_selected_below_the_preview_and_a_corrected_table_is_joined(
    visit, server, tmp_path
):
    contents = {
        "mine.csv": "id,desc_id,redshift,Mdark\n1,-1,0,1e12\n2,1,1,5e11\n",
        "stars.csv": "id,mstar [Msun]\n8,1e9\n9,1e9\n",
        "corrected.csv": "id,Stars30 [Msun]\n1,2e10\n2,4e9\n",
    }
    for name, text in contents.items():
        (tmp_path / name).write_text(text)
    user = visit(server.url)
    user.upload_files(tmp_path / "mine.csv")
    expect(user.page.locator(".first-rows")).to_contain_text("5e11")
    expect(user.page.locator(".invalid-field")).to_contain_text("Mass column")
    expect(user.find_field("Id column")).to_contain_text("id (found)")
    user.find_field("Mass column").select_option("Mdark")
    expect(user.page.locator(".invalid-field").first).to_contain_text("Mass unit")
    user.enter_text("Mass unit", "Msun")
    expect(user.find_text("The file is open")).to_be_visible()

    user.upload_files(tmp_path / "stars.csv")
    expect(user.page.get_by_role("alert")).to_contain_text("stars.csv")
    user.upload_files(tmp_path / "corrected.csv")
    expect(user.find_field("corrected.csv")).to_have_value("Table of stellar masses")
    expect(user.page.locator(".first-rows")).to_contain_text("2e10")
    expect(user.page.locator(".invalid-field")).to_contain_text("Stellar mass column")
    user.find_field("Stellar mass column").select_option("Stars30 [Msun]")
    expect(user.find_text("The file is open")).to_be_visible()
    user.click_button("Done")
    assert user.get_plot_column("Growth", 1, "y") == pytest.approx([10.301, 9.602], abs=1e-3)


def test_an_uploaded_file_set_opens_completely_in_later_sessions_too(visit, server, tmp_path):
    for index in range(65):
        rows = f"0 {0 if index < 64 else -1} 4e11\n" if index else ""
        header = f"#ID DescID Mvir\n#a = {0.3 + index / 100}\n#Om = 0.3; Ol = 0.7; h = 0.5\n"
        (tmp_path / f"out_{index + 5}.list").write_text(header + rows)
    files = [tmp_path / f"out_{index + 5}.list" for index in range(65)]
    user = visit(server.url)
    user.upload_files(*files[:3])
    expect(user.find_text("2 halos in 1 tree")).to_be_visible()
    user.upload_files(*files[3:])
    expect(user.find_text("part of its set: 64 more")).to_be_visible()
    expect(user.find_text("64 halos in 1 tree")).to_be_visible()
    assert user.list_layout_errors() == []
    expect(visit(user.page.url).find_text("64 halos in 1 tree")).to_be_visible()
