-- A cell that imports holds nothing else, so the site folds it, and a chapter opens on its picture.
function CodeBlock(block)
  local imports = block.text:match("^import ") or block.text:match("^from [%w_.]+ import ")
  if imports and block.classes:includes("cell-code") then
    block.attributes["code-fold"] = "true"
    block.attributes["code-summary"] = "Imports"
    return block
  end
end
