-- Rank the takes of the selected items for a prompt, and make each item's best take its active one.
-- Tested against a stand-in for REAPER's API; it has not been run in REAPER.

local SECTION = "tiny_eval"
local TIMEOUT_MS = 10 * 60 * 1000
local LABEL = "^%[#%d+ [-+][%d.,]+%] "

local function quoted(text)
  return '"' .. text:gsub('[%c"\\]', function(character) return ("\\u%04x"):format(character:byte()) end) .. '"'
end

-- The file under a take, the span of it that plays, and whether the take sounds different from that span.
local function span_of(item, take)
  local source, edited = reaper.GetMediaItemTake_Source(take), reaper.TakeFX_GetCount(take) + reaper.GetTakeNumStretchMarkers(take) > 0
  local rate = reaper.GetMediaItemTakeInfo_Value(take, "D_PLAYRATE")
  local from = reaper.GetMediaItemTakeInfo_Value(take, "D_STARTOFFS")
  local to = from + reaper.GetMediaItemInfo_Value(item, "D_LENGTH") * rate
  while reaper.GetMediaSourceParent(source) do
    local is_section, offset, length, reversed = reaper.PCM_Source_GetSectionInfo(source)
    if is_section then
      from, to = math.max(from, 0), math.min(to, length)
      if reversed then from, to, edited = length - to, length - from, true end
      from, to = from + offset, to + offset
    end
    source = reaper.GetMediaSourceParent(source)
  end
  edited = edited or rate ~= 1 or reaper.GetMediaItemTakeInfo_Value(take, "D_PITCH") ~= 0
  return reaper.GetMediaSourceFileName(source), math.max(from, 0), to, edited
end

local function selected_takes()
  local takes = {}
  for item_index = 0, reaper.CountSelectedMediaItems(0) - 1 do
    local item = reaper.GetSelectedMediaItem(0, item_index)
    for take_index = 0, reaper.CountTakes(item) - 1 do
      local take = reaper.GetTake(item, take_index)
      if take and not reaper.TakeIsMIDI(take) then
        local _, name = reaper.GetSetMediaItemTakeInfo_String(take, "P_NAME", "", false)
        takes[#takes + 1] = { item = item, take = take, name = (name:gsub(LABEL, "")), order = #takes }
      end
    end
  end
  return takes
end

-- Gives each take a `score` or a `note`. ExecProcess is no shell, and the prompt travels in a file.
local function score(takes, prompt, program)
  local stem = reaper.GetResourcePath() .. "/tiny-eval-rank"
  local file = assert(io.open(stem .. ".jsonl", "w"))
  for index, entry in ipairs(takes) do
    local path, from, to, edited = span_of(entry.item, entry.take)
    entry.note = edited and "scored without its rate, pitch, reversal and FX" or nil
    file:write(('{"sample_id": %d, "prompt": %s, "audio": %s, "start_time": "%f", "end_time": "%f"}\n'):format(index, quoted(prompt), quoted(path), from, to))
  end
  file:close()
  os.remove(stem .. ".tsv")
  local said = reaper.ExecProcess(('"%s" score "%s.jsonl" -o "%s.tsv"'):format(program, stem, stem), TIMEOUT_MS)
  os.remove(stem .. ".jsonl")
  file = io.open(stem .. ".tsv")
  if not file then return false, said end
  local column = {}
  for line in file:lines() do
    local cells = {}
    for cell in (line .. "\t"):gmatch("([^\t]*)\t") do cells[#cells + 1] = cell end
    if column.score then
      local entry, problem = takes[tonumber(cells[column.sample_id])], cells[column.error] .. cells[column.warnings]
      entry.score, entry.note = tonumber(cells[column.score]), problem ~= "" and problem or entry.note
    else
      for index, name in ipairs(cells) do column[name] = index end
    end
  end
  file:close()
  os.remove(stem .. ".tsv")
  return true
end

-- GetUserInputs splits its fields at commas unless it is given another separator.
local function ask(caption, key, default)
  local saved = reaper.GetExtState(SECTION, key)
  local accepted, text = reaper.GetUserInputs("tiny-eval", 1, caption .. ",extrawidth=400,separator=\n", saved ~= "" and saved or default)
  if accepted then reaper.SetExtState(SECTION, key, text, true) end
  return accepted and text
end

local function main()
  local takes = selected_takes()
  if #takes == 0 then return reaper.ShowMessageBox("Select items with audio takes.", "tiny-eval", 0) end
  local prompt = ask("Prompt", "prompt", "")
  if not prompt then return end
  local program = reaper.GetExtState(SECTION, "program")
  local ran, said = score(takes, prompt, program ~= "" and program or "tiny-eval")
  if not ran then
    program = ask("Full path of tiny-eval", "program", "")
    if not program then return end
    ran, said = score(takes, prompt, program)
  end
  if not ran then return reaper.ShowMessageBox(program .. " gave no scores.\n" .. (said or ""), "tiny-eval", 0) end

  table.sort(takes, function(a, b)
    if a.score == b.score then return a.order < b.order end
    return (a.score or -math.huge) > (b.score or -math.huge)
  end)
  local activated, notes = {}, {}
  reaper.Undo_BeginBlock()
  for place, entry in ipairs(takes) do
    local label = entry.score and ("[#%d %+.2f] "):format(place, entry.score) or ""
    reaper.GetSetMediaItemTakeInfo_String(entry.take, "P_NAME", label .. entry.name, true)
    if entry.score and not activated[entry.item] then
      reaper.SetActiveTake(entry.take)
      activated[entry.item] = true
    end
    notes[#notes + 1] = entry.note and entry.name .. ": " .. entry.note
  end
  reaper.Undo_EndBlock("Rank takes with tiny-eval", -1)
  reaper.UpdateArrange()
  if #notes > 0 then reaper.ShowMessageBox(table.concat(notes, "\n"), "tiny-eval", 0) end
end

main()
