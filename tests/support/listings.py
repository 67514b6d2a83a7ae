"""Reads a listing to its end."""


def every_page(list_page, *args, **named):
    pages = [list_page(*args, **named)]
    while pages[-1].next:
        assert len(pages) < 1000
        pages.append(list_page(*args, **named, after=pages[-1].next))
    return pages


def every_item(list_page, *args, **named):
    return [item for page in every_page(list_page, *args, **named) for item in page.items]
