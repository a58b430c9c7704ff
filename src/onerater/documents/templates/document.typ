// Every value arrives as a JSON string, which Typst never reads as markup.
#let data = json(bytes(sys.inputs.document))
#let fonts = json(bytes(sys.inputs.fonts))
// A long document is set in parts, which are then joined.
#let part = json(bytes(sys.inputs.part))

#let ink = rgb("#16202e")
#let muted = rgb("#5d6878")
#let accent = rgb("#1f4b8f")
#let tint = rgb("#f3f6fa")
#let hairline = 0.5pt + rgb("#dce2ea")

#let caption(body) = text(size: 7pt, weight: 600, tracking: 0.06em, fill: muted, upper(body))

// A word wider than its column may break anywhere, instead of running over its neighbour.
// Chinese, Japanese and Korean break between characters by themselves.
#let unbreakable = "[^\s\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}]"
#let fitted(words) = if words.contains(regex(unbreakable + "{14}")) {
  layout(column => words
    .matches(regex("(" + unbreakable + "+)|[^" + unbreakable + "]+"))
    .map(piece => if piece.captures.first() != none and measure(piece.text).width > column.width {
      piece.text.clusters().join(box())
    } else { piece.text })
    .join())
} else { words }

// Text that starts in a right-to-left script keeps its numbers and punctuation in that order.
#let right-to-left = regex("^\P{L}*[\p{Arabic}\p{Hebrew}]")
#let wrapped(words) = if words.contains(right-to-left) {
  align(left, text(dir: rtl, fitted(words)))
} else { fitted(words) }

#let party(label, who) = {
  set block(spacing: 0.62em)
  block(below: 0.95em, caption(label))
  block(text(size: 10pt, weight: 600, wrapped(who.name)))
  for row in who.address { block(wrapped(row)) }
  v(0.35em)
  for row in who.contact { block(text(fill: muted, wrapped(row))) }
}

#let labelled(rows) = grid(
  columns: (35mm, 1fr),
  row-gutter: 0.8em,
  ..rows.map(((label, value)) => (text(fill: muted, label), wrapped(value))).flatten(),
)

#let (year, month, day) = data.issued
#set document(
  title: data.title + " " + data.number,
  author: data.seller.name,
  date: datetime(year: year, month: month, day: day),
)
#set text(font: fonts, size: 9pt, fill: ink, lang: data.language, number-width: "tabular")
#set par(leading: 0.62em)

#let small-print = if data.small_print.len() > 0 {
  set text(size: 7pt, fill: muted)
  block(width: 170mm, above: 7pt, grid(
    columns: (1fr,) * data.small_print.len(),
    column-gutter: 10mm,
    ..data.small_print.map(wrapped),
  ))
}
#let footer = context {
  set text(size: 7.5pt, fill: muted)
  let pages = part.pages_before + counter(page).final().first() + part.pages_after
  let number = part.pages_before + here().page()
  grid(
    columns: (1fr, auto),
    stroke: (top: hairline),
    inset: (top: 8pt),
    [#data.title #data.number · #data.headline.label #data.headline.amount],
    data.labels.page_of.replace("{page}", str(number)).replace("{pages}", str(pages)),
  )
  small-print
}
// The bottom margin grows with the seller's small print.
#show: body => context {
  set page(
    paper: "a4",
    margin: (x: 20mm, top: 20mm, bottom: 24mm + measure(small-print).height),
    background: place(top, rect(width: 100%, height: 2.5mm, fill: accent)),
    footer: footer,
    footer-descent: 7.2mm,
  )
  body
}

#if part.is_first [
  #if data.logo != none { block(below: 8mm, image(bytes(data.logo), format: "svg", width: 64mm)) }
  #grid(
    columns: (8fr, 7fr),
    column-gutter: 10mm,
    {
      block(below: 1.1em, text(size: 24pt, weight: 700, tracking: -0.02em, data.title))
      text(size: 11pt, fill: muted, wrapped(data.number))
    },
    align(right, {
      block(below: 0.95em, caption(data.headline.label))
      block(below: 0.95em, text(size: 17pt, weight: 700, fill: accent, data.headline.amount))
      text(fill: muted, fitted(data.headline.detail))
    }),
  )

  #v(6mm)
  #grid(
    columns: (1fr, 1fr),
    column-gutter: 10mm,
    party(data.labels.buyer, data.buyer), party(data.labels.seller, data.seller),
  )

  #v(4mm)
  #block(width: 100%, fill: tint, radius: 4pt, inset: 12pt, grid(
    columns: (27mm, 44mm) + (1fr,) * (data.facts.len() - 2),
    column-gutter: 4mm,
    row-gutter: 0.8em,
    ..data.facts.map(((label, _)) => caption(label)),
    ..data.facts.map(((_, value)) => wrapped(value)),
    ..data.references.map(((label, value)) => (
      grid.cell(inset: (top: 5pt), caption(label)),
      grid.cell(inset: (top: 4pt), colspan: data.facts.len() - 1, wrapped(value)),
    )).flatten(),
  ))

  #v(3mm)
]
#table(
  columns: (auto, 1fr, auto, auto, auto),
  align: (left, left, right, right, right),
  inset: (column, _) => (left: (0pt, 8pt, 16pt, 16pt, 16pt).at(column), y: 7pt),
  stroke: (_, row) => (bottom: if row == 0 { 0.8pt + ink } else { hairline }),
  table.header(
    ..("#", ..data.labels.columns).map(caption),
  ),
  ..part
    .lines
    .enumerate(start: part.lines_before + 1)
    .map(((position, line)) => (
      text(fill: muted, str(position)),
      // Only a description that might not fit on one page may be split across two.
      table.cell(breakable: line.description.len() > 400 or line.description.split("\n").len() > 8, {
        block(below: 0.62em, wrapped(line.description))
        if line.details != "" { block(above: 0.62em, text(size: 7.5pt, fill: muted, line.details)) }
      }),
      line.quantity,
      line.unit_price,
      line.amount,
    ))
    .flatten(),
)

#if part.is_last [
  #block(width: 100%, breakable: false, align(right, grid(
    columns: (auto, auto),
    column-gutter: 14mm,
    align: (left, right),
    inset: (y: 4pt),
    ..data.totals.slice(0, -1).map(((label, amount)) => (text(fill: muted, label), amount)).flatten(),
    grid.cell(colspan: 2, inset: 2pt, none),
    grid.hline(stroke: 0.8pt + ink),
    ..data.totals.last().map(cell => grid.cell(inset: (top: 8pt), text(size: 11pt, weight: 700, cell))),
  )))

  #v(3mm)
  #for (label, note) in data.notes {
    block(sticky: true, above: 1.6em, below: 0.8em, caption(label))
    block(wrapped(note))
  }

  #if data.payment.len() > 0 {
    block(width: 100%, above: 7mm, breakable: false, stroke: hairline, radius: 4pt, inset: 12pt, grid(
      columns: (1fr, auto),
      column-gutter: 6mm,
      {
        block(below: 1.2em, text(size: 10pt, weight: 600, fill: accent, data.labels.payment))
        labelled(data.payment)
        text(size: 7.5pt, fill: muted, data.labels.quote_reference)
      },
      if data.payment_code != none {
        set align(center)
        block(below: 2pt, image(bytes(data.payment_code), format: "svg", width: 33mm))
        text(size: 7pt, fill: muted, data.labels.scan)
      },
    ))
  }
]
