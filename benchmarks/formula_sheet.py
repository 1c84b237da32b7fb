"""Draws docs/formulas.jpg: for each named formula, two images of one class and one each of two others."""

from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from pretrain.formulas import NAMED_FORMULAS

SHEET = Path(__file__).parent.parent / "docs/formulas.jpg"
DRAWINGS = ((14, 0), (14, 1), (8, 2), (5, 3))
TILE, GAP, CAPTION, COLUMNS = 150, 2, 22, 2


def strip(name: str) -> Image.Image:
    formula = NAMED_FORMULAS[name](classes=1 + max(DRAWINGS)[0])
    image = Image.new("L", (len(DRAWINGS) * (TILE + GAP) + 8 * GAP, CAPTION + TILE + GAP), 255)
    ImageDraw.Draw(image).text((0, 3), name, fill=0, font=ImageFont.load_default(15))
    for place, (class_index, instance) in enumerate(DRAWINGS):
        pixels = formula.draw(class_index, instance % (formula.fresh_instances or formula.instances))
        tile = Image.fromarray(pixels).resize((TILE, TILE), Image.Resampling.LANCZOS)
        image.paste(tile, (place * (TILE + GAP), CAPTION))
    return image


def main() -> None:
    names = sorted((name for name in NAMED_FORMULAS if "-1k" in name), key=lambda name: "visualatom" not in name)
    strips = [strip(name) for name in names]
    width, height = strips[0].size
    sheet = Image.new("L", (COLUMNS * width, -(-len(strips) // COLUMNS) * height), 255)
    for place, image in enumerate(strips):
        sheet.paste(image, (place % COLUMNS * width, place // COLUMNS * height))
    sheet.save(SHEET, quality=72, optimize=True)


if __name__ == "__main__":
    main()
