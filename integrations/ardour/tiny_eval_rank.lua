ardour {
  ["type"] = "EditorAction",
  name = "tiny-eval: rank regions",
  license = "Apache-2.0",
  author = "The tiny-eval maintainers",
  description = [[Rank the selected audio regions for a prompt. Each gets its place in its name, and the winner a star.]],
}

-- Ardour stores an action as the bytecode of `factory`, so every helper has to live inside it.
function factory()
  -- An app started from a desktop has a short PATH: put the full path here, or in the variable TINY_EVAL.
  local EXECUTABLE = "tiny-eval"
  local BLOCK = 8192

  local function tell(text)
    LuaDialog.Message("tiny-eval", text, LuaDialog.MessageType.Info, LuaDialog.ButtonType.Close):run()
  end

  local function json_string(text)
    return '"' .. text:gsub('[%c"\\]', function(character) return ("\\u%04x"):format(character:byte()) end) .. '"'
  end

  local function shell_word(text)
    if os.getenv("COMSPEC") then return '"' .. text .. '"' end
    return "'" .. text:gsub("'", "'\\''") .. "'"
  end

  -- A mono float WAV of the trimmed region.
  local function write_mix(region, path)
    local readable, rate = region:to_readable(), Session:nominal_sample_rate()
    local channels, frames = readable:n_channels(), readable:readable_length()
    local mix, channel_block, file = ARDOUR.DSP.DspShm(BLOCK), ARDOUR.DSP.DspShm(BLOCK), assert(io.open(path, "wb"))
    file:write("RIFF", ("<I4"):pack(36 + 4 * frames), "WAVEfmt ", ("<I4I2I2I4I4I2I2"):pack(16, 3, 1, rate, 4 * rate, 4, 32))
    file:write("data", ("<I4"):pack(4 * frames))
    for position = 0, frames - 1, BLOCK do
      local count = math.min(BLOCK, frames - position)
      mix:clear()
      for channel = 0, channels - 1 do
        readable:read(channel_block:to_float(0), position, count, channel)
        ARDOUR.DSP.mix_buffers_with_gain(mix:to_float(0), channel_block:to_float(0), count, 1 / channels)
      end
      file:write(("<" .. ("f"):rep(count)):pack(table.unpack(mix:to_float(0):get_table(count))))
    end
    file:close()
  end

  -- The JSON fields that name a region's audio. Recorded stereo lies in a file for each channel, and is mixed first.
  local function audio_fields(region, scratch_path)
    local paths = {}
    for channel = 0, region:n_channels() - 1 do
      local source = region:source(channel):to_filesource()
      paths[channel + 1] = not source:isnil() and source:channel() == channel and source:path() or false
    end
    if #paths == 2 and paths[1] and paths[1] == paths[2] then
      local rate, start = Session:nominal_sample_rate(), region:start():samples()
      local times = ('"start_time": "%f", "end_time": "%f"'):format(start / rate, (start + region:length():samples()) / rate)
      return ('"audio": %s, %s'):format(json_string(paths[1]), times)
    end
    write_mix(region, scratch_path)
    return '"audio": ' .. json_string(scratch_path)
  end

  local function read_results(path)
    local file, rows, columns = io.open(path), {}, nil
    if not file then return rows end
    for line in file:lines() do
      local cells, index = {}, 0
      for cell in (line .. "\t"):gmatch("(.-)\t") do
        index = index + 1
        cells[columns and columns[index] or index] = cell
      end
      if columns then rows[#rows + 1] = cells else columns = cells end
    end
    file:close()
    return rows
  end

  -- The prompt travels in a file; only the paths of the program and of the scratch files reach the shell.
  local function score(regions, prompt)
    local stem = os.tmpname()
    local request, result, log = stem .. ".jsonl", stem .. ".tsv", stem .. ".log"
    local scratch, file = { stem, request, result, log }, assert(io.open(request, "w"))
    for index, region in ipairs(regions) do
      scratch[#scratch + 1] = ("%s-%d.wav"):format(stem, index)
      file:write(('{"sample_id": %d, "prompt": %s, %s}\n'):format(index, json_string(prompt), audio_fields(region, scratch[#scratch])))
    end
    file:close()
    local program = os.getenv("TINY_EVAL") or EXECUTABLE
    local command = ("%s score %s -o %s 2> %s"):format(shell_word(program), shell_word(request), shell_word(result), shell_word(log))
    os.execute(os.getenv("COMSPEC") and '"' .. command .. '"' or command)
    local rows, messages = read_results(result), io.open(log)
    local said = messages and messages:read("a") or ""
    if messages then messages:close() end
    for _, path in ipairs(scratch) do os.remove(path) end
    return rows, ("%s gave no scores. Put its full path in this script, or in TINY_EVAL.\n%s"):format(program, said)
  end

  local function unlabelled(name)
    return (name:gsub("^★ (%[#%d+ )", "%1"):gsub("^%[#%d+ [-+][%d.,]+%] ", ""))
  end

  local function rename(region, label)
    local name = label .. unlabelled(region:name())
    if name == region:name() then return end
    region:to_stateful():clear_changes()
    region:set_name(name)
    Session:add_stateful_diff_command(region:to_statefuldestructible())
  end

  return function()
    if not io then return tell("This action runs a program. Turn off the sandboxing of all Lua scripts in Preferences.") end
    local regions = {}
    for region in Editor:get_selection().regions:regionlist():iter() do
      if not region:to_audioregion():isnil() then regions[#regions + 1] = region:to_audioregion() end
    end
    if #regions == 0 then return tell("Select the audio regions to rank.") end
    local answer = LuaDialog.Dialog("tiny-eval", { { type = "entry", key = "prompt", title = "Prompt", default = "" } }):run()
    if not answer then return end

    local rows, failure = score(regions, answer.prompt)
    if #rows == 0 then return tell(failure) end
    local ranked, notes = {}, {}
    Session:begin_reversible_command("Rank regions")
    for _, row in ipairs(rows) do
      local region, value = regions[tonumber(row.sample_id)], tonumber(row.score)
      if value then ranked[#ranked + 1] = { region = region, score = value } else rename(region, "") end
      local note = value and row.warnings or row.error
      if note ~= "" then notes[#notes + 1] = unlabelled(region:name()) .. ": " .. note end
    end
    table.sort(ranked, function(a, b) return a.score > b.score end)
    for place, entry in ipairs(ranked) do
      rename(entry.region, ("%s[#%d %+.2f] "):format(place == 1 and "★ " or "", place, entry.score))
    end
    if not Session:abort_empty_reversible_command() then Session:commit_reversible_command(nil) end
    if #notes > 0 then tell(table.concat(notes, "\n")) end
  end
end
